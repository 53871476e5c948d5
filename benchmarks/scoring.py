"""Times scoring, beside one pair a pass, lm-evaluation-harness and the machine's rate of matrix products."""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks import inputs
from benchmarks.measure import Options, Row, Timing, timed
from epr_assets.config.project import profile_values
from epr_assets.data.built_in import BREAK, MTOP, SMCALFLOW
from epr_assets.lm.local.lm import LocalLM
from epr_assets.models.hardware import pick_device, pick_dtype
from epr_assets.runtime.example import Example
from epr_assets.runtime.template import Pair

CANDIDATES = 50
WORK = f"scoring, {CANDIDATES} candidates a query"


def rows(options: Options) -> list[Row]:
    device = pick_device(options.device)
    dtype = pick_dtype("auto", device)
    pairs = _slice(options, inputs.examples(options, "train"))
    with inputs.model_name(options) as name:
        lm = LocalLM(name, device=options.device)
        ours = timed(lambda: lm.score(pairs), repeats=2, warm_up=lambda: lm.score(pairs[:8]))
        found = [
            _beside_one_pair_a_pass(name, device, dtype, pairs, ours),
            _beside_the_harness(name, device, dtype, pairs, ours, lm),
            _beside_the_matrix_rate(name, device, dtype, pairs, ours.seconds, WORK),
        ]
    return found + (_at_paper_size(options, device, dtype) if options.paper_size else [])


def _slice(options: Options, pool: Sequence[Example]) -> list[Pair]:
    demonstrations = 1 if options.toy else 40 if pick_device(options.device).type == "cuda" else 3
    return inputs.scoring_slice(pool, CANDIDATES, demonstrations)


def _beside_one_pair_a_pass(
    name: str, device: torch.device, dtype: torch.dtype, pairs: list[Pair], ours: Timing[list[float]]
) -> Row:
    tokenizer, model = AutoTokenizer.from_pretrained(name), inputs.transformers_model(name, torch.float32, device)

    @torch.inference_mode()
    def score(pair: Pair) -> float:
        listed, start = _tokenize(tokenizer, pair)
        ids = torch.tensor(listed, device=device)
        logits = model(ids[None], use_cache=False).logits[0, start - 1 : -1]
        return float(logits.log_softmax(-1).gather(1, ids[start:, None]).sum())

    theirs = timed(lambda: [score(pair) for pair in pairs], repeats=1, warm_up=lambda: score(pairs[0]))
    note = f"{len(pairs)} pairs; scores within {_gap(ours.result, theirs.result, dtype):.0e}"
    return _rates("one pair a pass, float32", len(pairs), ours, theirs, note)


def _beside_the_harness(
    name: str, device: torch.device, dtype: torch.dtype, pairs: list[Pair], ours: Timing[list[float]], lm: LocalLM
) -> Row:
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    harness = HFLM(name, dtype=dtype, device=str(device), softmax_dtype=torch.float32)
    requests = [Instance("loglikelihood", {}, (shown + query, target), 0) for shown, query, target in pairs]

    def score(batch_size: int, count: int = len(pairs)) -> list[float]:
        harness.batch_size_per_gpu = batch_size
        return [value for value, _ in harness.loglikelihood(requests[:count], disable_tqdm=True)]

    sizes = (32, 128) if device.type == "cuda" else (8, 24)
    runs = {size: timed(partial(score, size), repeats=1, warm_up=partial(score, size, 2)) for size in sizes}
    best = min(runs, key=lambda size: runs[size].seconds)
    # The harness counts the tab that ends the query as part of the target.
    alike = lm.score([(shown, query[:-1], query[-1] + target) for shown, query, target in pairs[:16]])
    note = f"best batch size of {sizes}: {best}; 16 scores within {_gap(alike, runs[best].result[:16], dtype):.0e}"
    return _rates("lm-evaluation-harness", len(pairs), ours, runs[best], note)


def _beside_the_matrix_rate(
    name: str, device: torch.device, dtype: torch.dtype, pairs: list[Pair], seconds: float, work: str
) -> Row:
    size = 8192 if device.type == "cuda" else 2048
    square = torch.randn(size, size, dtype=dtype, device=device)
    peak = 2 * size**3 / timed(lambda: float((square @ square)[0, 0]), repeats=40).seconds / 1e9
    ours = _needed_operations(name, pairs) / seconds / 1e9
    note = f"needed operations only, beside the fastest of 40 products of two {size} x {size} matrices"
    return Row(work, "the machine's matrix rate", ours, peak, "GFLOPS", ours / peak, note)


def _at_paper_size(options: Options, device: torch.device, dtype: torch.dtype) -> list[Row]:
    found = []
    with inputs.paper_sized_model(options, device, dtype) as name:
        lm = LocalLM(name, device=options.device)
        for dataset in (BREAK, MTOP, SMCALFLOW):
            pool = inputs.examples(options, "train", dataset)
            most = profile_values("paper", dataset.name, own=False)["labels.queries"]
            labelled = random.Random(0).sample(pool, len(pool) if most == "all" else min(len(pool), most))
            pairs = _slice(options, labelled)
            seconds = timed(partial(lm.score, pairs), repeats=2, warm_up=partial(lm.score, pairs[:8])).seconds
            work, total = f"scoring {dataset.name} at GPT-Neo 2.7B's size", len(labelled) * CANDIDATES
            note = f"{total:,} pairs, derived from {len(pairs)}; random weights"
            found.append(Row(work, "", seconds / len(pairs) * total / 3600, None, "hours", None, note))
            if dataset is MTOP:
                found.append(_beside_the_matrix_rate(name, device, dtype, pairs, seconds, work))
    return found


def _needed_operations(name: str, pairs: Sequence[Pair]) -> int:
    """Each distinct prefix counts once. Where nothing is predicted, the last layer needs only keys and values."""
    tokenizer, config = AutoTokenizer.from_pretrained(name), AutoConfig.from_pretrained(name)
    with torch.device("meta"):
        body = AutoModelForCausalLM.from_config(config).base_model
    embeddings = sum(part.weight.numel() for part in body.modules() if isinstance(part, torch.nn.Embedding))
    layers, width = config.num_hidden_layers, config.hidden_size
    layer = (sum(weight.numel() for weight in body.parameters() if weight.ndim == 2) - embeddings) // layers
    heads = config.num_attention_heads
    key_width = width * getattr(config, "num_key_value_heads", heads) // heads

    texts = [_tokenize(tokenizer, pair) for pair in pairs]
    read = {tuple(ids[:end]) for ids, _ in texts for end in range(1, len(ids))}
    predicting = {tuple(ids[:end]) for ids, start in texts for end in range(start, len(ids))}
    products = sum((layers - 1) * (layer + 2 * width * len(prefix)) for prefix in read)
    products += sum(layer + 2 * width * len(prefix) + width * config.vocab_size for prefix in predicting)
    return int(2 * (products + len(read - predicting) * 2 * width * key_width))


def _tokenize(tokenizer: Any, pair: Pair) -> tuple[list[int], int]:
    encoded = tokenizer("".join(pair))
    return encoded["input_ids"], encoded.char_to_token(len(pair[0] + pair[1]))


def _gap(ours: Sequence[float], theirs: Sequence[float], dtype: torch.dtype) -> float:
    gap = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    if dtype == torch.float32 and gap > 5e-3:
        raise AssertionError(f"Scores differ by {gap}, which is more than rounding.")
    return gap


def _rates(beside: str, count: int, ours: Timing[Any], theirs: Timing[Any], note: str) -> Row:
    ratio = theirs.seconds / ours.seconds
    return Row(WORK, beside, count / ours.seconds, count / theirs.seconds, "pairs/s", ratio, note)
