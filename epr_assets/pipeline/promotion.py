"""`promotion` decides which version is the champion: the one that is served. Its rules, in order:

1. An experiment, a run with overrides or extra methods, never replaces a champion unless it sets `registry.method`.
2. A decision stands until the data or the settings change. So does a rollback that was made after it.
3. The champion serves today's rows with today's prompt settings. The holdout only chooses the encoder: the new one
   wins if a loss of more than `registry.margin` is ruled out, or if no holdout example tells the two apart. Otherwise
   the champion's is re-indexed over today's rows. A provisional champion (see `Standing`) gives way unless it is
   clearly better.
4. Only if new rows do clear harm, with either encoder, do the old rows stay. The run then fails. Rows that have left
   the file leave the champion even so.
5. A winner that is clearly worse than `bm25` is replaced by `bm25`, unless `registry.method` is set.
6. A file that looks damaged fails the run, and changes nothing: over `registry.max_removed` of the champion's inputs
   have left it, or nearly all of its outputs have changed.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from statistics import NormalDist
from typing import Literal, cast

from epr_assets import hashing
from epr_assets.data.own import OwnDataset
from epr_assets.errors import EprError
from epr_assets.evaluation.statistics import Comparison, compare
from epr_assets.lm.named import Work
from epr_assets.methods.baselines import Bm25
from epr_assets.methods.table import METHODS, default_methods
from epr_assets.pipeline.examples import Examples
from epr_assets.pipeline.judge import JUDGING, Judge
from epr_assets.pipeline.registration import ASSEMBLY, RegisteredModel, assemble
from epr_assets.pipeline.step import StepContext, step
from epr_assets.reads.context import Context, Environment, Resolved
from epr_assets.reads.data import TEMPLATE, TRAINING_DATA, TRAINING_FILE, content_hash
from epr_assets.reads.models import FIRST_LM, typical_prompts
from epr_assets.runtime.searcher import Searcher
from epr_assets.store import Artifact, Summary, Values
from epr_assets.tracking.registry import Model

Contender = Literal["challenger", "reindexed", "champion", "bm25"]
"""The new version; the champion's encoder over today's pool; the champion over its own pool; BM25 over today's."""

Standing = Literal["earned", "provisional", "fallback"]
"""How the champion got its place. A fallback is BM25 in place of a method that did worse.

A provisional champion came from an experiment, or has an encoder that `vote.max_error` cannot certify.
"""

CONFIDENCE = 0.9
HARM_SIGNIFICANCE = 0.01
NEARLY_ALL = 0.8
FIRST_LOOK, SMALLEST_LOOK = 50, 25
"""The comparison with `bm25` stops early when the first 50 examples, or half of a small holdout, decide it."""


@dataclass(frozen=True)
class Contest:
    """All that rules 3 to 5 look at."""

    score: Callable[[Contender, Sequence[str]], Mapping[str, float]]
    """Returns a contender's scores on some examples, by id. Answers cost LM calls, so few are asked for."""
    groups: Mapping[str, str]
    """The group of each holdout example that the champion has not seen, by id, in random order."""
    margin: float
    champion: Standing | None
    rows_added: bool = False
    method_is_set: bool = False
    challenger_is_bm25: bool = False

    def compare(self, one: Contender, other: Contender, count: int | None = None) -> Comparison:
        ids = list(self.groups)[:count]
        found = compare(self.score(one, ids), self.score(other, ids), self.groups)
        assert found is not None
        return found


@dataclass(frozen=True)
class Decision:
    winner: Contender
    reason: str
    warning: str = ""


def decide(contest: Contest) -> Decision:
    """Apply rules 3 to 5. The winner is `champion` only where the new rows are refused."""
    decision = _choose_encoder(contest)
    if not contest.groups:
        return decision
    if contest.rows_added and _does_harm(contest, decision.winner) and _does_harm(contest, "reindexed"):
        loss = contest.compare(decision.winner, "champion")
        return Decision("champion", f"the new rows did clear harm on the holdout ({loss.figures}, n = {loss.n})")
    return decision if contest.challenger_is_bm25 else _against_bm25(contest, decision)


def _choose_encoder(contest: Contest) -> Decision:
    if contest.champion is None:
        return Decision("challenger", "there was no champion")
    if contest.champion == "fallback" and contest.method_is_set:
        return Decision("challenger", "registry.method names its method, and bm25 was only standing in")
    if not contest.groups:
        return Decision("challenger", "there was no holdout to judge it on")
    new = contest.compare("challenger", "reindexed")
    figures = f"a loss of more than {contest.margin * 100:g} points on the holdout ({new.figures}, n = {new.n})"
    if contest.champion == "provisional" and not new.clearly_worse:
        origin = "came from an experiment, or from before vote.max_error was set"
        return Decision("challenger", f"the earlier champion {origin}, and was not clearly better")
    if new.difference == new.variance == 0:
        return Decision("challenger", f"the new encoder scored the same as the earlier on the holdout (n = {new.n})")
    if _rules_out_loss(new, contest.margin):
        return Decision("challenger", f"with {CONFIDENCE:.0%} confidence, the new encoder ruled out {figures}")
    return Decision(
        "reindexed", f"the new encoder could not rule out {figures}, so the earlier one serves today's rows"
    )


def _rules_out_loss(comparison: Comparison, margin: float) -> bool:
    lowest = comparison.difference - NormalDist().inv_cdf(CONFIDENCE) * comparison.variance**0.5
    return bool(max(lowest, -1) >= -margin)


def _does_harm(contest: Contest, contender: Contender) -> bool:
    loss = contest.compare(contender, "champion")
    return loss.p < HARM_SIGNIFICANCE and loss.difference < -contest.margin


def _against_bm25(contest: Contest, decision: Decision) -> Decision:
    if (look := min(FIRST_LOOK, len(contest.groups) // 2)) >= SMALLEST_LOOK:
        early = contest.compare(decision.winner, "bm25", look)
        if early.difference > 0 and _rules_out_loss(early, 0):
            return decision
    if not (baseline := contest.compare(decision.winner, "bm25")).clearly_worse:
        return decision
    figures = f"clearly worse than bm25 on the holdout ({baseline.figures}, n = {baseline.n})"
    if contest.method_is_set:
        warning = f"The champion is {figures}. It is served because registry.method is set; unset that to serve bm25."
        return replace(decision, warning=warning)
    loser = "the new version" if decision.winner == "challenger" else "the earlier champion"
    return Decision("bm25", f"{loser} was {figures}, so bm25 is served in its place")


@dataclass(frozen=True)
class Intent:
    experiment: bool
    may_replace: bool
    method_is_set: bool


def _intent(ctx: Context, environment: Environment) -> Intent:
    """Apply rule 1. Raising `registry.margin` is how a user accepts a loss, so it makes no experiment."""
    launch = environment.launch
    experiment = bool(launch.changed - {"registry.margin"} or set(launch.methods) - set(default_methods(ctx.settings)))
    named = "registry.method" in launch.overridden
    method_is_set = named or "registry.method" in launch.configured
    return Intent(experiment, may_replace=named or not experiment, method_is_set=method_is_set)


INTENT = Resolved(["registry.method"], _intent, asdict)
CONTENTS = Resolved(ASSEMBLY, lambda ctx, _: hashing.fingerprint(ctx.record()), lambda value: {"contents": value})
"""A hash of the rows and prompt settings that a version made today holds."""
CORRECTIONS = Resolved(
    [], lambda _, env: env.dataset.corrections_path if isinstance(env.dataset, OwnDataset) else None, lambda _: {}
)
"""Where the dataset's corrections are. The registry notes it for applications that run in another folder."""


class Promotion(Artifact):
    key = "promotion"


def champion_of(ctx: StepContext) -> int | None:
    """Return the champion's version. One whose files are damaged cannot serve, and so counts as none."""
    version = ctx.registry.champion()
    return version if version and ctx.registry.is_whole(version) else None


def _is_settled(ctx: StepContext) -> bool:
    """Tell whether rule 1 or 2 leaves nothing to decide."""
    if not champion_of(ctx):
        return False
    return not ctx[INTENT].may_replace or ctx.registry.tags().get("judged") == ctx.manifest.fingerprint


def _is_current(ctx: StepContext, made: Promotion) -> bool:
    registered = ctx.stored(RegisteredModel)
    return registered is not None and made.summary.values["version"] == registered.version and _is_settled(ctx)


def _estimate_cost(ctx: StepContext) -> list[Work]:
    contenders, data = 4, ctx[TRAINING_DATA]
    # While MLflow is away, a run can still score and train, so its plan must not fail.
    with suppress(EprError):
        if _is_settled(ctx):
            return []
        if not champion_of(ctx):
            contenders = 0 if ctx.method.name == "bm25" else 2
    like = typical_prompts(ctx, ctx[FIRST_LM], data.pool)
    return [Work(ctx[FIRST_LM], "answers", contenders * len(data.holdout), like, exact=False)]


@step(
    Promotion,
    needs=[Examples, RegisteredModel],
    reads=[INTENT, CONTENTS, CORRECTIONS, TRAINING_FILE, "registry.margin", *JUDGING, *ASSEMBLY, *Bm25.reads],
    uses_models=True,
    estimate_cost=_estimate_cost,
    is_current=_is_current,
)
def promotion(ctx: StepContext, folder: Path, examples: Examples, registered: RegisteredModel) -> Summary:
    """The new version, the champion and BM25 are compared on the holdout, and the winner is served."""
    registry, intent, version, before = ctx.registry, ctx[INTENT], registered.version, champion_of(ctx)
    if ctx[CORRECTIONS]:
        registry.tag("corrections", str(ctx[CORRECTIONS]))
    if _is_settled(ctx):
        why = "had been judged before" if intent.may_replace else "came from a run with overrides or extra methods"
        sentence = f"{_today()}, nothing changed: version {version} {why}."
        if "promotion" not in registry.tags(version):
            registry.tag("promotion", sentence, version)
        return Summary(values={"version": version, "promoted": 0, "outcome": "unchanged", "decision": sentence})

    champion = registry.load(before) if before else None
    removed = _count_removed(ctx, champion) if champion else 0
    old_pool = ctx[TRAINING_FILE].kept(champion.searcher.pool) if champion else []

    @cache
    def searcher(contender: Contender) -> Searcher:
        if contender == "bm25":
            return Bm25().searcher(ctx, examples.pool)
        if contender == "challenger" or not champion:
            return registry.load(version).searcher
        pool = old_pool if contender == "champion" else examples.pool
        return champion.searcher if set(pool) == set(champion.searcher.pool) else champion.searcher.over(pool)

    judge = Judge(ctx, examples, searcher, seen=champion.searcher.pool if champion else [])
    contest = Contest(
        judge.score,
        judge.groups,
        ctx.settings.registry.margin,
        champion=_standing(ctx, before, champion) if before and champion else None,
        rows_added=bool(old_pool and set(examples.pool) - set(old_pool)),
        method_is_set=intent.method_is_set,
        challenger_is_bm25=ctx.method.name == "bm25",
    )
    decision = decide(contest)
    if decision.winner == "champion":
        remove_rows_from_champion(ctx)
        raise EprError(
            f"The new rows are not served, because {decision.reason}. Check the rows that were added or changed; "
            "`epr suspects` lists likely mistakes. To serve them anyway, run once with --set registry.margin=1."
        )

    after = version
    if decision.winner == "reindexed" and before and registry.tags(before).get("contents") == ctx[CONTENTS]:
        after = before  # It holds today's rows and prompt settings already.
    elif decision.winner != "challenger":
        earlier = champion if decision.winner == "reindexed" else None
        method, certify = (earlier.method, _is_certifiable(earlier)) if earlier else ("bm25", True)
        fingerprint = hashing.fingerprint(ctx.manifest.fingerprint, decision.winner, before)
        run_id = ctx.mlflow_run(method, (fingerprint, examples.manifest.fingerprint))
        after = registry.register(
            fingerprint, run_id, partial(assemble, ctx, method, searcher(decision.winner), certify)
        )

    sentence = _describe(decision.reason, before, after, removed)
    registry.tag("promotion", sentence, version)
    if after != before:
        registry.tag("promotion", sentence, after)
    registry.tag("standing", _new_standing(decision, contest.champion, intent, replaced=after != before), after)
    registry.tag("contents", ctx[CONTENTS], after)
    registry.promote(after)
    registry.tag("judged", ctx.manifest.fingerprint)
    outcome = "champion" if after == before != version else decision.winner
    values: Values = {"version": version, "winner": after, "promoted": int(after != before)}
    values |= {"outcome": outcome, "decision": sentence}
    return judge.summary(values | ({"warning": decision.warning} if decision.warning else {}))


def _is_certifiable(model: Model) -> bool:
    """An encoder that was trained before `vote.max_error` was set has learned from the rows that would certify it."""
    return not METHODS[model.method].trained or model.packer.certificate is not None


def _standing(ctx: StepContext, version: int, champion: Model) -> Standing:
    if ctx.settings.vote.max_error and not _is_certifiable(champion):
        return "provisional"
    return cast(Standing, ctx.registry.tags(version).get("standing", "earned"))


def _new_standing(decision: Decision, before: Standing | None, intent: Intent, replaced: bool) -> Standing:
    if decision.winner == "bm25" or (decision.winner == "reindexed" and before == "fallback"):
        return "fallback"
    return "provisional" if intent.experiment and (replaced or before == "provisional") else "earned"


def remove_rows_from_champion(ctx: StepContext) -> None:
    """Take rows that have left the file out of the champion, with no LM. `epr clean --purge` calls this too.

    The tools and instructions become today's, so that those of a removed customer go with its rows.
    """
    if not (before := champion_of(ctx)):
        return
    champion, file = ctx.registry.load(before), ctx[TRAINING_FILE]
    template = replace(ctx[TEMPLATE], pattern=champion.packer.template.pattern)
    if not (removed := _count_removed(ctx, champion)) and template == champion.packer.template:
        return
    pool, set_aside = file.kept(champion.searcher.pool), file.kept(champion.set_aside)
    if not pool:
        raise EprError("None of the champion's rows is left in the training file. Make a new champion with `epr run`.")
    rows, packer = content_hash(pool + set_aside), replace(champion.packer, template=template)
    fingerprint = hashing.fingerprint(before, rows, template.as_json())
    pruned = replace(champion, searcher=champion.searcher.over(pool), packer=packer, set_aside=set_aside)
    after = ctx.registry.register(fingerprint, ctx.mlflow_run(champion.method, (fingerprint, rows)), lambda: pruned)
    ctx.registry.tag(
        "promotion",
        _describe("it kept the rows that are still in the file, with today's tools", before, after, removed),
        after,
    )
    ctx.registry.tag("standing", ctx.registry.tags(before).get("standing", "earned"), after)
    ctx.registry.promote(after)
    # The last decision was about other rows. It must not stand if they are put back in the file.
    ctx.registry.tag("judged", fingerprint)


def _count_removed(ctx: StepContext, champion: Model) -> int:
    """Apply rule 6, and count the champion's rows that have left the file or changed."""
    rows, file = [*champion.searcher.pool, *champion.set_aside], ctx[TRAINING_FILE]
    (lost, changed), most = file.count_lost_and_changed(rows), ctx.settings.registry.max_removed
    for count, share, fate in (
        (lost, most, "are no longer in the training file"),
        (changed, max(most, NEARLY_ALL), "have another output in the training file"),
    ):
        if count > share * len(rows):
            raise EprError(
                f"{count:,} of the champion's {len(rows):,} rows ({count / len(rows):.0%}) {fate}, so the champion is "
                "left as it is. If the file was cut short or its columns slipped, restore it. If that is meant, run "
                "once with --set registry.max_removed=1."
            )
    return len(rows) - len(file.kept(rows))


def _describe(reason: str, before: int | None, after: int, removed: int) -> str:
    """The sentence is dated and in the past tense, so that it is still true after a rollback."""
    what = "stayed champion" if after == before else f"replaced version {before}" if before else "became champion"
    lost = f" Deleted or edited rows, which are no longer served as they were: {removed:,}." if removed else ""
    return f"{_today()}, version {after} {what}: {reason}.{lost}"


def _today() -> str:
    return f"On {datetime.now(UTC):%Y-%m-%d}"
