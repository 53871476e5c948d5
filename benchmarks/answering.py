"""Times answering 8-shot prompts, beside transformers' `generate` and, if it is installed, llama.cpp."""

import shutil
from collections.abc import Sequence
from functools import partial

import torch
from transformers import AutoTokenizer

from benchmarks import inputs, llama_cpp
from benchmarks.measure import Options, Row, Timing, timed
from epr_assets.lm.local.lm import LocalLM
from epr_assets.models.hardware import pick_device, pick_dtype


def rows(options: Options) -> list[Row]:
    device = pick_device(options.device)
    dtype = pick_dtype("auto", device)
    count, sizes = (4, (2, 4)) if options.toy else (256, (64, 256)) if device.type == "cuda" else (16, (4, 8, 16))
    room = 8 if options.toy else 128
    prompts = inputs.few_shot_prompts(inputs.examples(options, "train"), inputs.examples(options, "dev"), count)
    with inputs.model_name(options) as name:
        lm = LocalLM(name, device=options.device)
        tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        model = inputs.transformers_model(name, dtype, device)
    tokenizer.pad_token = tokenizer.eos_token
    # End tokens stop a row as `stop_strings` would, without its look at the text after every step.
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    ends = [tokenizer.eos_token_id, *(token for token, text in enumerate(texts) if "\n" in text)]

    def generate(asked: Sequence[str], batch_size: int, room: int) -> list[str]:
        by_length = sorted(asked, key=lambda prompt: len(tokenizer.encode(prompt)))
        answers = []
        for start in range(0, len(asked), batch_size):
            batch = tokenizer(by_length[start : start + batch_size], padding=True, return_tensors="pt").to(device)
            output = model.generate(
                **batch, max_new_tokens=room, do_sample=False, eos_token_id=ends, pad_token_id=tokenizer.pad_token_id
            )
            answers += tokenizer.batch_decode(output[:, batch["input_ids"].shape[1] :])
        by_prompt = dict(zip(by_length, answers, strict=True))
        return [by_prompt[prompt].split(tokenizer.eos_token)[0].split("\n")[0] for prompt in asked]

    ours = timed(partial(lm.generate, prompts, room), repeats=2, warm_up=partial(lm.generate, prompts[:2], 2))
    warm_up = partial(generate, prompts[:1], 1, 2)
    runs = {size: timed(partial(generate, prompts, size, room), repeats=1, warm_up=warm_up) for size in sizes}
    if dtype == torch.float32 and any(run.result != ours.result for run in runs.values()):
        raise AssertionError("Our answers are not those of transformers' generate.")
    found = [_row("transformers' generate", ours, runs)]
    if shutil.which(llama_cpp.PROGRAM) and device.type == "cpu" and not options.toy:
        for precision, label in (("f32", "float32"), ("f16", "float16"), ("q8", "Q8_0")):
            found.append(_row(f"llama.cpp, {label}", ours, llama_cpp.runs(options.model, precision, prompts, room)))
    return found


def _row(beside: str, ours: Timing[list[str]], runs: dict[int, Timing[list[str]]]) -> Row:
    """Set our time beside that of the peer's best batch size."""
    best = min(runs, key=lambda size: runs[size].seconds)
    theirs, count = runs[best], len(ours.result)
    same = sum(a == b for a, b in zip(ours.result, theirs.result, strict=True))
    return Row(
        work="answering 8-shot prompts",
        beside=beside,
        ours=count / ours.seconds,
        theirs=count / theirs.seconds,
        unit="answers/s",
        ratio=theirs.seconds / ours.seconds,
        agreement=f"best batch size of {tuple(runs)}: {best}; {same} of {count} answers equal",
    )
