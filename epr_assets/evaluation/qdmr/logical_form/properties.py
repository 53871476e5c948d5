"""A property refines an operator, as `max` refines an aggregate. This module finds it and the words that signal it."""

from epr_assets.evaluation.qdmr.logical_form import phrases
from epr_assets.evaluation.qdmr.logical_form.operators import Operator
from epr_assets.evaluation.qdmr.logical_form.phrases import Tier, has
from epr_assets.evaluation.qdmr.logical_form.references import references
from epr_assets.evaluation.qdmr.steps import MalformedError

_TIERS: dict[Operator, tuple[Tier, ...]] = {
    Operator.AGGREGATE: phrases.AGGREGATES,
    Operator.GROUP: phrases.AGGREGATES,
    Operator.SUPERLATIVE: (phrases.SUPERLATIVES,),
    Operator.ARITHMETIC: (phrases.ARITHMETIC,),
    Operator.COMPARATIVE: (phrases.COMPARATIVES | phrases.NUMERIC,),
    Operator.COMPARISON: (*phrases.AGGREGATES, phrases.TRUTH),
    Operator.BOOLEAN: ({"equals": phrases.EQUAL} | phrases.NUMERIC,),
}
_CONNECTIVES: Tier = {"logical_and": ("both", "and"), "logical_or": ("either", "or")}
_OPERATOR_PHRASES = {
    Operator.GROUP: ("for each",),
    Operator.INTERSECTION: (*phrases.INTERSECTION, "and"),
    Operator.DISCARD: phrases.DISCARD,
    Operator.SORT: phrases.SORT,
}


def properties_of(step: str, operator: Operator) -> Tier:
    """Return the step's properties, each with all the phrases that can signal it."""
    step = step.lower()
    if operator is Operator.BOOLEAN and (binary := _binary_boolean(step)):
        return binary
    for tier in _TIERS.get(operator, ()):
        hits = [(name, len(phrase)) for name, cues in tier.items() for phrase in cues if has(step, phrase)]
        if hits:
            name, _ = max(hits, key=lambda hit: hit[1])
            return {name: tier[name]}
    if operator is Operator.COMPARISON:
        raise MalformedError(f"{step!r} does not say what it compares")
    return {}


def cue_words(operator: Operator, properties: Tier) -> set[str]:
    cues = (*_OPERATOR_PHRASES.get(operator, ()), *phrases.phrases_of(properties))
    return {word for phrase in cues for word in phrase.split()}


def _binary_boolean(step: str) -> Tier:
    found = references(step)
    if len(found) != 2:
        return {}
    for name, words in _CONNECTIVES.items():
        if all(has(step, word) for word in words):
            truth = "false" if has(step, "false") else "true"
            return {name: words, truth: phrases.TRUTH[truth]}
    opening = step.partition(found[0])[0]
    if any(cue in opening for cue in ("any", "is there", "there is", "there are")):
        return {"if_exist": ("any", "there")}
    return {}
