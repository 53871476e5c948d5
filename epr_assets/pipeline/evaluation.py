"""`evaluation` judges a method's predictions against the gold outputs."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from epr_assets.data.splits import group_of
from epr_assets.evaluation.analyses import cause_of_miss
from epr_assets.evaluation.statistics import interval
from epr_assets.files import write_rows
from epr_assets.pipeline.examples import EvaluationSet, Examples
from epr_assets.pipeline.predictions import Predictions
from epr_assets.pipeline.prompts import Prompts
from epr_assets.pipeline.step import StepContext, step
from epr_assets.reads.data import METRIC
from epr_assets.report.results import BASELINE, VERDICTS_FILE, Result, metric_label, results_of
from epr_assets.runtime.chat import turn_text
from epr_assets.runtime.example import Example
from epr_assets.store import SAMPLE_ROWS, Artifact, Summary

Verdict = dict[str, Any]


class Evaluation(Artifact):
    key, table = "{method}/evaluation", VERDICTS_FILE

    @property
    def results(self) -> list[Result]:
        """One result for each inference LM, or none if the split has no gold outputs."""
        return results_of(self)

    def verdicts(self) -> list[Verdict]:
        """Return the verdicts on the first inference LM's answers."""
        return self.results[0].verdicts() if self.results else []


class BaselineEvaluation(Evaluation):
    key = f"{BASELINE}/evaluation"


@step(Evaluation, needs=[Examples, EvaluationSet, Prompts, Predictions], reads=[METRIC, "profile"], version=2)
def evaluation(
    ctx: StepContext, folder: Path, examples: Examples, asked: EvaluationSet, prompts: Prompts, predictions: Predictions
) -> Summary:
    """The method's accuracy, with n and a 95% interval, and the cause of each miss."""
    if not (verdicts := _judge(ctx, examples, asked, prompts, predictions)):
        note = f"No gold outputs to score. Predictions: {predictions.path}"
        return Summary(values={"note": note}, tables={"results": []})
    write_rows(folder / VERDICTS_FILE, verdicts)
    errors = [{name: row[name] for name in ("input", "gold", "prediction")} for row in verdicts if row["score"] < 1]
    summary = Summary(tables={"results": [], "prompt_tokens": [], "errors": errors[:SAMPLE_ROWS]})
    for lm in dict.fromkeys(row["lm"] for row in verdicts):
        own = [row for row in verdicts if row["lm"] == lm]
        figures, label = _figures(ctx, own), metric_label(ctx[METRIC].name, lm)
        summary.values |= {label: figures["value"], f"{label}_low": figures["low"], f"{label}_high": figures["high"]}
        summary.tables["results"].append(_subject(ctx, lm) | figures)
        sent = [row["tokens"] for row in own if row["prompt"]]
        summary.tables["prompt_tokens"].append({"lm": lm, "mean": round(fmean(sent or [0]), 1)})
    ids, about = {row["id"] for row in verdicts}, asked.summary.values
    summary.values |= {
        "n": len(ids),
        "pool": f"{len(examples.pool):,} of {examples.summary.values['source']}",
        "answered": f"{len({row['id'] for row in predictions.rows()}):,} of {about['source']}",
        "inputs_too_long": len({row["id"] for row in verdicts if row["fault"] == "too_long"}),
        "inputs_left_out": about["left_out_as_seen_in_training"],
        "inputs_available": about["available"],
        "inputs_in_pool": count_in_pool([one for one in asked.examples if one.id in ids], examples.pool),
    }
    if "suspects" in (voted := predictions.summary).tables:
        # The report still shows these after `epr clean` has removed the predictions.
        summary.values |= voted.values
        summary.tables |= voted.tables
    return summary


def count_in_pool(asked: Sequence[Example], pool: Sequence[Example]) -> int:
    """Count the inputs that are also, with their context, in the part of the pool that they see."""
    known = {(one.input, one.context, one.scope) for one in pool}
    return sum(any((one.input, one.context, scope) in known for scope in ("", one.scope)) for one in asked)


def _subject(ctx: StepContext, lm: str) -> dict[str, Any]:
    upstream = ctx.manifest.upstream
    return {
        "dataset": ctx.manifest.dataset,
        "method": ctx.method.name,
        "lm": lm,
        "scoring_lm": upstream.get("lm.scoring", {}).get("model"),
        "max_examples": upstream["prompt.max_examples"],
        "profile": ctx.settings.profile,
        "split": upstream["evaluation.split"],
        "metric": ctx[METRIC].name,
    }


def _figures(ctx: StepContext, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    column = {name: [row[name] for row in verdicts] for name in verdicts[0]}
    low, high = interval(column["score"], column["group"])
    figures = {"value": fmean(column["score"]), "low": low, "high": high, "n": len(verdicts)}
    skipped = {"answered_share": fmean(column["answered"])} if "answered" in column else {}
    return figures | skipped | ctx[METRIC].details(column["gold"], column["prediction"])


def _judge(
    ctx: StepContext, examples: Examples, asked: EvaluationSet, prompts: Prompts, predictions: Predictions
) -> list[Verdict]:
    """Return a verdict for each LM and example that has a gold output. Of several prompts for one, the best counts."""
    by_id = {example.id: example for example in asked.examples}
    metric, looks_up = ctx[METRIC], ctx.method.looks_up
    best: dict[tuple[str, str], Verdict] = {}
    for prompt, made in zip(prompts.prompts(), predictions.rows(), strict=True):
        example, sent = by_id[made["id"]], prompt["prompt"]
        if not example.output:
            continue
        hits = [examples.pool[at] for at in prompt["demonstrations"]]
        verdict = made | {
            "input": example.input_text,
            "gold": example.output,
            "group": group_of(example),
            "score": float(metric.judge(example.input, example.output, made["prediction"])) if sent else 0.0,
            "fault": made.get("fault", "") if sent else "too_long",
            "pattern_in_pool": examples.patterns.has(example.input_text, example.output),
            "hit_inputs": [hit.input_text for hit in hits],
            "hit_outputs": [hit.output for hit in hits],
            **({"prompt": "", "tools": ""} if looks_up else _as_text(prompt)),
        }
        verdict["cause"] = cause_of_miss(verdict, looks_up, any_text=metric.name == "calls")
        key = made["lm"], made["id"]
        if key not in best or verdict["score"] > best[key]["score"]:
            best[key] = verdict
    return list(best.values())


def _as_text(prompt: dict[str, Any]) -> dict[str, Any]:
    """Write a prompt for a reader. A text prompt describes its tools itself."""
    if not prompt["chat"]:
        return {"prompt": prompt["prompt"], "tools": "", "tokens": prompt["tokens"]}
    tools = (json.dumps(tool.get("function", tool), ensure_ascii=False) for tool in json.loads(prompt["tools"]))
    turns = (f"{turn['role']}: {turn_text(turn)}" for turn in prompt["prompt"])
    return {"prompt": "\n".join(turns), "tools": "\n".join(tools), "tokens": prompt["tokens"]}
