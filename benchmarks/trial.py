"""Tries a way of choosing examples on the holdout, in a fraction of the time that answering takes.

`python -m benchmarks.trial mtop --method bm25 --method epr_plus` takes the arguments of `epr run`, and prints
the signs that need no LM. With `--teacher-forced`, a local LM also reads each prompt with its gold output, in one pass.
"""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import click
from tabulate import tabulate

from epr_assets.config.keys import parse_assignments
from epr_assets.config.project import Project
from epr_assets.console import quiet_libraries
from epr_assets.data.outputs import pattern
from epr_assets.data.splits import group_of
from epr_assets.evaluation.analyses import PoolPatterns
from epr_assets.evaluation.statistics import in_percent
from epr_assets.home import Home
from epr_assets.models.hardware import Precision, pick_device, pick_dtype
from epr_assets.pipeline.pipeline import Pipeline, Resources
from epr_assets.runtime.chat import read_calls
from epr_assets.runtime.example import Example

TOP, SOME, FORCED = "top hit has the pattern", "some example has it", "teacher-forced"
TOOL = "top hit calls the same tools, or none"


def signs(gold: Example, shown: Sequence[Example]) -> dict[str, float]:
    same = [pattern(one.input_text, one.output) == pattern(gold.input_text, gold.output) for one in shown]
    tools = [[call["name"] for call in read_calls(one.output)] for one in (gold, *shown[:1])]
    return {TOP: float(any(same[:1])), SOME: float(any(same)), TOOL: float(tools[1:] == tools[:1])}


def teacher_forced(name: str, precision: Precision, prompts: Sequence[str], targets: Sequence[str]) -> list[float]:
    """Return 1 where each token of the target is the LM's greedy choice after those before it."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name, dtype=pick_dtype(precision, pick_device("cpu")))
    tokenizer, right = AutoTokenizer.from_pretrained(name), []
    for prompt, target in zip(prompts, targets, strict=True):
        wanted = tokenizer.encode(target, add_special_tokens=False)
        with torch.inference_mode():
            logits = model(torch.tensor([tokenizer.encode(prompt) + wanted[:-1]]), logits_to_keep=len(wanted)).logits
        right.append(float(logits[0].argmax(-1).tolist() == wanted))
    return right


def try_method(pipeline: Pipeline, method: str, forced: bool) -> list[dict[str, Any]]:
    """Return each evaluation example's signs, its group, and whether it is a call or has a new pattern."""
    for key in pipeline.lineage([f"{method}/prompts"]):
        pipeline.materialize(key)
    made, pool, asked = (pipeline.artifact(key) for key in (f"{method}/prompts", "examples", "evaluation_set"))
    rows, known = made.prompts()[: len(asked.examples)], PoolPatterns(pool.pool)
    found = [
        signs(gold, [pool.pool[at] for at in row["demonstrations"]])
        | {"group": group_of(gold), "new pattern": not known.has(gold.input_text, gold.output)}
        | {"all": True, "calls": bool(read_calls(gold.output))}
        for gold, row in zip(asked.examples, rows, strict=True)
    ]
    if forced:
        if rows[0]["chat"]:
            raise click.UsageError("Teacher forcing needs a local LM that reads text prompts.")
        targets = [made.template.show(gold.output) + made.template.stop for gold in asked.examples]
        scores = teacher_forced(rows[0]["lm"], pipeline.settings["lm.dtype"], [row["prompt"] for row in rows], targets)
        found = [row | {FORCED: score} for row, score in zip(found, scores, strict=True)]
    return found


@click.command()
@click.argument("dataset")
@click.option("--method", "methods", multiple=True, default=["bm25"])
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE")
@click.option("--teacher-forced", "forced", is_flag=True)
def main(dataset: str, methods: Sequence[str], assignments: Sequence[str], forced: bool) -> None:
    quiet_libraries()
    project, table = Project.load(), []
    overrides = {"evaluation.split": "holdout"} | parse_assignments(assignments)
    with closing(Pipeline(project, dataset, Resources.at(Home.from_environment()), overrides, methods)) as pipeline:
        for method in methods:
            every = try_method(pipeline, method, forced)
            tools = [TOOL] if any(row["calls"] for row in every) else []
            for inputs in ("all", "new pattern", *(["calls"] if tools else [])):
                rows = [row for row in every if row[inputs]]
                names = [name for name in (TOP, SOME, *tools, FORCED) if rows and name in rows[0]]
                groups = [row["group"] for row in rows]
                figures = {f"{name} %": in_percent([row[name] for row in rows], groups) for name in names}
                table.append({"method": method, "inputs": inputs, "n": len(rows)} | figures)
    click.echo(tabulate(table, "keys", "github"))


if __name__ == "__main__":
    main()
