"""What lies behind a figure: the causes of its misses, its warnings, and what skipping the LM would trade."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from epr_assets.evaluation.statistics import in_percent
from epr_assets.report.conditions import conflicts
from epr_assets.report.results import Result, shots_order

CAUSES = {
    "too_long": ("the input was too long for the prompt", "Raise `prompt.context_tokens`."),
    "cut_off": (
        "the answer was cut off",
        "Raise `prompt.answer_tokens`, or `server.reasoning_tokens` if the LM reasons.",
    ),
    "refused": ("the answer was refused", "Reword `prompt.instruction`, or choose another LM."),
    "filtered": ("the answer was blocked by a content filter", "Loosen the provider's filter."),
    "empty": ("the answer was empty", "Check the LM's chat template, and the instruction."),
    "suspect": ("the gold output is a suspect", "Check those gold outputs: the rows most like them have another."),
    "false_call": ("a tool was called where the reply was text", "Say in the instruction when not to call a tool."),
    "new_pattern": ("the pool has no example with the right pattern", "Add rows like those inputs."),
    "not_shown": (
        "no example with the right pattern was shown",
        "Add rows that are worded like those inputs, or try more shots or another retriever.",
    ),
    "not_followed": ("an example with the right pattern was shown and not followed", "Try a stronger LM."),
    "outvoted": (
        "a hit had the right pattern, but another output was given",
        "Add rows that tell the outputs apart.",
    ),
}
"""Each cause of a miss, with its description and its remedy. A miss gets the first that fits."""

_FAULTS = ("too_long", "cut_off", "refused", "filtered", "empty")
_SUSPECT_VOTERS = 7
_SHARES = (0.25, 0.5, 0.75, 0.9, 1.0)


def vote_beside(result: Result, results: Sequence[Result]) -> Result | None:
    """Find the result of `vote` under the same conditions."""
    return next(
        (one for one in results if one.method == "vote" and not conflicts(one.conditions, result.conditions)), None
    )


def partner_of(vote: Result, results: Sequence[Result]) -> Result | None:
    """For a result of `vote`, find the best one in which the LM answers with the same retriever's examples."""
    own = (one for one in results if one.method == vote.about.get("retriever"))
    alike = (one for one in own if not conflicts(one.conditions, vote.conditions))
    return max(alike, key=lambda one: (one.value, shots_order(one.shots)), default=None)


def causes_of(result: Result, vote: Result | None) -> dict[str, str]:
    """Return the cause of each miss, by the example's id.

    A gold output is a suspect where none of the vote's hits has it, and most have the output that this method gave.
    """
    causes = {key: cause for key, cause in result.column("cause").items() if cause}
    if not vote:
        return causes
    given, gold, voters = result.column("prediction"), result.column("gold"), vote.column("hit_outputs")
    for key in causes.keys() & voters.keys():
        outvoted = gold[key] not in voters[key] and voters[key].count(given[key]) >= _SUSPECT_VOTERS
        if outvoted and causes[key] not in _FAULTS:
            causes[key] = "suspect"
    return causes


def count_causes(causes: Collection[str]) -> list[tuple[int, str, str]]:
    """Return each cause's count, description and remedy, the most common first."""
    return [(count, *CAUSES[cause]) for cause, count in Counter(causes).most_common()]


def fault_warning(result: Result) -> str:
    """Count the inputs that got no whole answer, which says little of the examples that were chosen."""
    faults = Counter(filter(None, result.column("fault").values()))
    counts = "; ".join(f"{CAUSES[fault][0]} ({count:,})" for fault, count in faults.most_common())
    return f"{faults.total():,} of {result.row['n']:,} inputs got no whole answer: {counts}." if faults else ""


def data_warnings(result: Result) -> list[str]:
    """Say where the evaluation set overlaps the training rows. This concerns every method alike."""
    split, told = result.row["split"], []
    if left_out := result.about.get("inputs_left_out"):
        told.append(f"{left_out:,} {split} inputs were left out, because the training file has them too.")
    if in_pool := result.about.get("inputs_in_pool"):
        told.append(f"{in_pool:,} of {result.row['n']:,} {split} inputs are in the pool. New inputs will score lower.")
    return told


@dataclass(frozen=True)
class Trade:
    """The vote answers the inputs of which it is surest, and the LM answers the rest."""

    saved: float
    """The share of LM calls that is saved."""
    error: str
    """The percentage of the vote's answers that is wrong, with its interval."""
    together: str
    """The percentage of all answers that is right, with its interval."""
    certified: bool
    """Whether this is what `vote.max_error` serves. The other trades are measured, and promise nothing."""


def trades(vote: Result, by_lm: Result) -> list[Trade]:
    """Measure the certified trade, if there is one, and those at some fixed shares, by the calls that they save."""
    confidence, answered = vote.column("confidence"), vote.column("answered")
    ids = [key for key in confidence if key in by_lm.scores]
    surest = sorted((key for key in ids if confidence[key] > 0), key=lambda key: -confidence[key])
    # Where any text counts as right, the vote's error would flatter it.
    shares = _SHARES if vote.row.get("false_calls") is None else ()
    certified = frozenset(key for key in ids if answered[key])
    skipped = {certified, *(frozenset(surest[: round(share * len(ids))]) for share in shares)}

    def measure(keys: frozenset[str]) -> Trade:
        error = in_percent([1 - vote.scores[key] for key in keys], [vote.groups[key] for key in keys])
        mixed = [(vote if key in keys else by_lm).scores[key] for key in ids]
        together = in_percent(mixed, [vote.groups[key] for key in ids])
        return Trade(len(keys) / len(ids), error, together, keys == certified)

    return [measure(keys) for keys in sorted(skipped, key=lambda keys: (len(keys), keys == certified)) if keys]
