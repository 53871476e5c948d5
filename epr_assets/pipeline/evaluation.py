"""`evaluation` judges a method's predictions against the gold outputs."""

from pathlib import Path
from statistics import fmean
from typing import Any

from epr_assets.evaluation.metrics import Metric
from epr_assets.evaluation.statistics import interval
from epr_assets.files import write_rows
from epr_assets.pipeline.examples import EvaluationSet, Examples
from epr_assets.pipeline.predictions import Predictions
from epr_assets.pipeline.prompts import Prompts
from epr_assets.pipeline.step import StepContext, step
from epr_assets.reads.data import METRIC
from epr_assets.report.results import BASELINE, VERDICTS_FILE, Result, mean_tokens, metric_label, results_of
from epr_assets.runtime.chat import turn_text
from epr_assets.store import SAMPLE_ROWS, Artifact, Summary


class Evaluation(Artifact):
    key, table = "{method}/evaluation", VERDICTS_FILE

    @property
    def results(self) -> list[Result]:
        """There is one result for each inference LM, or none if the split has no gold outputs."""
        return results_of(self)

    def verdicts(self) -> list[dict[str, Any]]:
        """Give the verdicts on the first inference LM's answers."""
        return self.results[0].verdicts() if self.results else []


class BaselineEvaluation(Evaluation):
    key = f"{BASELINE}/evaluation"


@step(Evaluation, needs=[Examples, EvaluationSet, Prompts, Predictions], reads=[METRIC, "profile"])
def evaluation(
    ctx: StepContext,
    folder: Path,
    examples: Examples,
    evaluation_set: EvaluationSet,
    prompts: Prompts,
    predictions: Predictions,
) -> Summary:
    """The method's answers are judged, which gives its accuracy with n and a 95% interval."""
    own, method, metric = ctx.manifest, ctx.method, ctx[METRIC]
    verdicts = _judge(examples, evaluation_set, prompts, predictions, metric)
    if not verdicts:
        note = f"No gold outputs to score. Predictions: {predictions.path}"
        return Summary(values={"note": note}, tables={"results": []})
    write_rows(folder / VERDICTS_FILE, verdicts)
    summary = Summary(tables={"results": [], "prompt_tokens": []})
    for lm in dict.fromkeys(row["lm"] for row in verdicts):
        scores, inputs = ([row[name] for row in verdicts if row["lm"] == lm] for name in ("score", "input"))
        value, (low, high), label = fmean(scores), interval(scores, inputs), metric_label(metric.name, lm)
        summary.values |= {label: value, f"{label}_low": low, f"{label}_high": high, "n": len(scores)}
        summary.tables["prompt_tokens"].append({"lm": lm, "mean": mean_tokens(method.name, lm, prompts.rows())})
        summary.tables["results"].append(
            {
                "dataset": own.dataset,
                "method": method.name,
                "lm": lm,
                "scoring_lm": own.upstream.get("lm.scoring", {}).get("model"),
                "max_examples": own.upstream["prompt.max_examples"],
                "profile": ctx.settings.profile,
                "split": own.upstream["evaluation.split"],
                "metric": metric.name,
                "value": value,
                "low": low,
                "high": high,
                "n": len(scores),
            }
        )
    summary.values |= {
        "pool": f"{len(examples.pool):,} of {examples.summary.values['source']}",
        "answered": f"{len({row['id'] for row in predictions.rows()}):,} of {evaluation_set.summary.values['source']}",
        "inputs_too_long": len({row["id"] for row in verdicts if not row["prompt"]}),
    }
    errors = [row for row in verdicts if row["score"] < 1][:SAMPLE_ROWS]
    summary.tables["errors"] = [{name: row[name] for name in ("input", "gold", "prediction")} for row in errors]
    return summary


def _judge(
    examples: Examples, evaluation_set: EvaluationSet, prompts: Prompts, predictions: Predictions, metric: Metric
) -> list[dict[str, Any]]:
    """Give one row for each LM and example that has a gold output. Of several prompts for one, the best counts."""
    asked, pool = {example.id: example for example in evaluation_set.examples}, examples.pool
    best: dict[tuple[str, str], dict[str, Any]] = {}
    for prompt, made in zip(prompts.prompts(), predictions.rows(), strict=True):
        example, key, shown = asked[made["id"]], (made["lm"], made["id"]), prompt["prompt"]
        if not example.output:
            continue
        score = float(metric.judge(example.input, example.output, made["prediction"])) if shown else 0.0
        if key not in best or score > best[key]["score"]:
            best[key] = made | {
                "input": example.input_text,
                "gold": example.output,
                "score": score,
                "prompt": shown if isinstance(shown, str) else "\n".join(f"{m['role']}: {turn_text(m)}" for m in shown),
                "hit_inputs": [pool[at].input_text for at in prompt["demonstrations"]],
                "hit_outputs": [pool[at].output for at in prompt["demonstrations"]],
            }
    return list(best.values())
