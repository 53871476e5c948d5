"""The `prompts` asset of a method."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from epr_assets.lm.models import served_api
from epr_assets.methods.method import Method, fixed
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Check, Step
from epr_assets.progress import progress
from epr_assets.rows import read_rows, write_rows
from epr_assets.serving.packing import Packer, answer_room
from epr_assets.store.store import Summary, Values


def packing_reads(run: Pipeline, lms: tuple[str, ...]) -> dict[str, object]:
    tokenizers = [{"lm": lm, "tokenizer": run.models.pinned(run.models.tokenizer_name(lm))} for lm in lms]
    limits = run.settings.pick("prompt.max_examples", "prompt.context_tokens", "prompt.answer_tokens")
    return limits | {"template": asdict(run.template), "tokenizers": tokenizers}


def make_packer(run: Pipeline, lm: str) -> Packer:
    settings, tokens = run.settings.prompt, run.models.tokens(lm)
    context = min(settings.context_tokens, run.models.context_size(lm))
    room = settings.answer_tokens or answer_room(run.data.pool, run.template, tokens, context)
    most = None if settings.max_examples == "all" else settings.max_examples
    return Packer(run.template, tokens, context, room, most, chat=served_api(lm) == "chat")


def stored_prompts(run: Pipeline, method: Method) -> list[dict[str, Any]]:
    """One row a prompt. `prompt` is a text, or a chat's messages; `demonstrations` are pool positions, best first."""
    rows = read_rows(run.artifact(f"{method.name}/prompts").path / "prompts.parquet")
    return [row | {"prompt": json.loads(row["prompt"]) if row["chat"] else row["prompt"]} for row in rows]


def _make_prompts(run: Pipeline, method: Method, lm: str, packer: Packer) -> list[dict[str, Any]]:
    examples = method.examples(run)
    queries = examples if method.oracle else [example.as_query() for example in examples]
    positions = {example: position for position, example in enumerate(run.data.pool)}
    ranked = zip(examples, queries, method.rank(run, queries, lm), strict=True)
    rows = []
    for example, query, top in progress(ranked, "Retrieving", len(queries), " inputs"):
        for hits in [fixed([hit]) for hit in top(len(positions))] if method.each_hit_alone else [top]:
            chosen = packer.choose(hits, query)
            prompt = packer.render(chosen, query)
            rows.append(
                {
                    "lm": lm,
                    "id": example.id,
                    "chat": packer.chat,
                    "prompt": prompt if isinstance(prompt, str) else json.dumps(prompt, ensure_ascii=False),
                    "demonstrations": [positions[hit] for hit in chosen],
                    "tokens": packer.size(chosen, query),
                    "answer_tokens": packer.answer_tokens,
                    "context_tokens": packer.context_tokens,
                }
            )
    return rows


def prompts_step(method: Method) -> Step:
    def reads(run: Pipeline) -> dict[str, object]:
        own = {"inputs": len(method.examples(run))} | packing_reads(run, run.settings.inference_lms)
        return own | method.reads(run) | ({"prompt.max_examples": 1} if method.each_hit_alone else {})

    def build(run: Pipeline, folder: Path) -> Summary:
        packers = {lm: make_packer(run, lm) for lm in run.settings.inference_lms}
        rows = [row for lm, packer in packers.items() for row in _make_prompts(run, method, lm, packer)]
        write_rows(folder / "prompts.parquet", rows)
        values: Values = {
            "prompts": len(rows),
            "mean_examples": round(sum(len(row["demonstrations"]) for row in rows) / len(rows), 2),
            "mean_tokens": round(sum(row["tokens"] for row in rows) / len(rows), 1),
            "examples_too_long": max(packer.count_too_long(run.data.pool) for packer in packers.values()),
        }
        return Summary(values=values, tables={"sample": [{"line": line} for line in rows[0]["prompt"].splitlines()]})

    def over_budget(run: Pipeline) -> int:
        return sum(row["tokens"] + row["answer_tokens"] > row["context_tokens"] for row in stored_prompts(run, method))

    return Step(
        f"{method.name}/prompts",
        f"{'Oracle prompts' if method.oracle else 'Prompts'} with examples chosen by {method.description}.",
        build,
        needs=(method.source, "evaluation_set"),
        reads=reads,
        method=method.name,
        uses_models=method.costly or bool(method.steps()),
        check=Check("within_budget", "Every prompt leaves its answer room in the LM's context.", over_budget),
        work=method.work,
    )
