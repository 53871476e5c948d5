"""The `evaluation` asset of a method."""

from pathlib import Path
from statistics import fmean
from typing import Any

from epr_assets.evaluation.metrics import Metric, find_metric
from epr_assets.evaluation.statistics import interval
from epr_assets.methods.method import Method
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step
from epr_assets.report.results import VERDICTS_FILE, metric_label
from epr_assets.rows import write_rows
from epr_assets.steps.examples import SAMPLE_ROWS
from epr_assets.steps.predictions import stored_predictions
from epr_assets.steps.prompts import stored_prompts
from epr_assets.store.store import Summary


def metric_of(run: Pipeline) -> Metric:
    return find_metric(run.data.metric_name, run.project.folder, run.data.numbered_steps)


def metric_reads(run: Pipeline) -> dict[str, object]:
    metric = metric_of(run)
    return {"evaluation.metric": [metric.name, metric.source]}


def _judge(run: Pipeline, method: Method, metric: Metric) -> list[dict[str, Any]]:
    """One row for each LM and example that has a gold output. Of several prompts for one, the best counts."""
    examples, pool = {example.id: example for example in method.examples(run)}, run.data.pool
    best: dict[tuple[str, str], dict[str, Any]] = {}
    for prompt, made in zip(stored_prompts(run, method), stored_predictions(run, method), strict=True):
        example, key = examples[made["id"]], (made["lm"], made["id"])
        if not example.output:
            continue
        score = float(metric.judge(example.input, example.output, made["prediction"]))
        if key not in best or score > best[key]["score"]:
            shown = prompt["prompt"]
            best[key] = made | {
                "input": example.input_text,
                "gold": example.output,
                "score": score,
                "prompt": shown if isinstance(shown, str) else "\n".join(f"{m['role']}: {m['content']}" for m in shown),
                "hit_inputs": [pool[at].input_text for at in prompt["demonstrations"]],
                "hit_outputs": [pool[at].output for at in prompt["demonstrations"]],
            }
    return list(best.values())


def evaluation_step(method: Method) -> Step:
    def build(run: Pipeline, folder: Path) -> Summary:
        settings, metric = run.settings, metric_of(run)
        verdicts = _judge(run, method, metric)
        if not verdicts:
            where = run.artifact(f"{method.name}/predictions").path
            return Summary(values={"note": f"No gold outputs to score. Predictions: {where}"}, tables={"results": []})
        write_rows(folder / VERDICTS_FILE, verdicts)
        uses_scores = "lm.scoring" in run.identity(f"{method.name}/evaluation").upstream
        summary = Summary(tables={"results": []})
        for lm in settings.inference_lms:
            scores = [row["score"] for row in verdicts if row["lm"] == lm]
            inputs = [row["input"] for row in verdicts if row["lm"] == lm]
            value, (low, high), label = fmean(scores), interval(scores, inputs), metric_label(metric.name, lm)
            summary.values |= {label: value, f"{label}_low": low, f"{label}_high": high, "n": len(scores)}
            summary.tables["results"].append(
                {
                    "dataset": run.dataset,
                    "method": method.name,
                    "lm": lm,
                    "scoring_lm": settings.lm.scoring if uses_scores else None,
                    "max_examples": run.identity(f"{method.name}/prompts").reads["prompt.max_examples"],
                    "profile": settings.profile,
                    "split": settings.evaluation.split,
                    "metric": metric.name,
                    "value": value,
                    "low": low,
                    "high": high,
                    "n": len(scores),
                }
            )
        summary.values |= {
            "pool": f"{len(run.data.pool):,} of {run.data.train_rows.origin}",
            "answered": f"{len(method.examples(run)):,} of {run.data.evaluation_rows.origin}",
        }
        errors = [row for row in verdicts if row["score"] < 1][:SAMPLE_ROWS]
        summary.tables["errors"] = [{name: row[name] for name in ("input", "gold", "prediction")} for row in errors]
        return summary

    return Step(
        f"{method.name}/evaluation",
        f"The accuracy of {method.name}{', an oracle' if method.oracle else ''}, with n and a 95% interval.",
        build,
        needs=(f"{method.name}/predictions",),
        reads=lambda run: metric_reads(run) | run.settings.pick("profile"),
        method=method.name,
    )
