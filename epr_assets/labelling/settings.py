"""These settings say which candidates are scored, and how scores become labels."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from epr_assets.settings import Settings, Size


class CandidateCount(Settings):
    section = "labels"

    candidates: Annotated[int, Field(ge=2)] = 10
    """Candidates for each query: the paper's L."""


class CandidateSettings(CandidateCount):
    queries: Size = 1000
    """Pool examples whose candidates are scored. A tenth as many more come from the holdout, to measure recall."""
    same_output: Size = 2
    """Most candidates that may share the query's output; they are never negatives. `all` lifts both rules."""


class MatchSettings(Settings):
    section = "labels"

    retriever: Literal["bm25", "sbert"] = "bm25"
    """What finds the candidates."""
    query: Literal["output", "pair"] = "output"
    """What candidates are matched on: the output, or input and output together."""


class FeedbackSettings(Settings):
    section = "labels"

    feedback: Literal["log_probability", "answer"] = "log_probability"
    """A candidate's score: the output's log-probability, or how near the first inference LM's one-shot answer is."""


class ScoreSettings(Settings):
    section = "labels"

    score_stop: bool = True
    """Score the stop string after the output too, which rewards stopping in the right place."""


class LabelSettings(Settings):
    section = "labels"

    positives: PositiveInt = 2
    """Positives, and hard negatives, for each query: the paper's k. At most half of the candidates."""
