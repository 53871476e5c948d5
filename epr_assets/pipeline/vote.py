"""The predictions of the method `vote`, in which the registered method's hits vote and no LM is asked."""

from pathlib import Path
from typing import Any

from epr_assets.console import progress
from epr_assets.files import write_rows
from epr_assets.pipeline.examples import EvaluationSet, Examples
from epr_assets.pipeline.index import searcher_of
from epr_assets.pipeline.predictions import Predictions
from epr_assets.pipeline.prompts import Prompts
from epr_assets.pipeline.step import StepContext, step
from epr_assets.reads.data import TRAINING_DATA, TRAINING_FILE
from epr_assets.reads.models import INFERENCE_LMS
from epr_assets.runtime.vote import DEPTH, count_votes
from epr_assets.store import Summary, Values

_SHOWN_SUSPECTS = 20


@step(
    Predictions,
    needs=[Examples, EvaluationSet, Prompts],
    reads=[INFERENCE_LMS, TRAINING_DATA, TRAINING_FILE, "vote.max_error"],
)
def voted(ctx: StepContext, folder: Path, examples: Examples, asked: EvaluationSet, prompts: Prompts) -> Summary:
    """Each input's answer is the output that its top hits vote for, weighted by their scores.

    A row's `answered` tells whether the input would skip the LM when served. The LMs count in the fingerprint only so
    that the report sets this result in the table of each.
    """
    from epr_assets.training.certificate import calibrate
    from epr_assets.training.classes import find_suspects

    searcher, data, max_error = searcher_of(ctx, examples.pool), ctx[TRAINING_DATA], ctx.settings.vote.max_error
    calibration = calibrate(searcher, data.calibration, max_error) if max_error else None
    answers: dict[str, dict[str, Any]] = {}
    for example in progress(asked.examples, "Voting", len(asked.examples), " inputs"):
        query = example.as_query()
        vote = count_votes(query, searcher.top(query, DEPTH))
        answers[example.id] = {
            "prediction": vote.output if vote else "",
            "confidence": vote.confidence if vote and vote.eligible else 0.0,
            "answered": bool(calibration and calibration.certificate.accepts(vote)),
        }
    rows = [{"lm": row["lm"], "id": row["id"]} | answers[row["id"]] for row in prompts.rows()]
    write_rows(folder / "predictions.parquet", rows)
    suspects = find_suspects(data.whole_file)
    values: Values = {"answers": len(rows), "retriever": ctx.method.searches_as, "suspects": len(suspects)}
    values |= {"certificate": str(calibration)} if calibration else {}
    return Summary(values=values, tables={"suspects": [one.as_row() for one in suspects[:_SHOWN_SUSPECTS]]})
