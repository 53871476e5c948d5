"""The models and texts that the benchmarks run on."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pooch
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GPTNeoConfig

from benchmarks.measure import Options
from epr_assets.data import demo
from epr_assets.data.built_in import MTOP, Benchmark
from epr_assets.data.dataset import Split
from epr_assets.runtime.bm25 import BM25
from epr_assets.runtime.example import Example
from epr_assets.runtime.template import Pair, Template
from epr_assets.settings import DataSettings
from epr_assets.training.language import ENGLISH_ENCODER
from tests.tiny_encoder import save_tiny_encoder
from tests.tiny_models import save_tiny_lm


@contextmanager
def model_name(options: Options) -> Iterator[str]:
    with TemporaryDirectory() as folder:
        yield save_tiny_lm(Path(folder), context=2048) if options.toy else options.model


@contextmanager
def encoder_name(options: Options) -> Iterator[str]:
    with TemporaryDirectory() as folder:
        yield save_tiny_encoder(Path(folder)) if options.toy else ENGLISH_ENCODER


@contextmanager
def small_run(options: Options) -> Iterator[list[str]]:
    """Yield the arguments that make `epr run` as small as it can be while it leaves all the assets of a real run."""
    sizes = ["data.pool_size=100", "labels.queries=10", "labels.candidates=2", "training.epochs=1", "evaluation.size=2"]
    with model_name(options) as lm, encoder_name(options) as encoder:
        yield [f"--set={setting}" for setting in (*sizes, f"lm.scoring={lm}", f"training.encoder={encoder}")]


@contextmanager
def paper_sized_model(options: Options, device: torch.device, dtype: torch.dtype) -> Iterator[str]:
    """Build GPT-Neo 2.7B's shape with random weights, which take as long as trained ones and need no download."""
    with TemporaryDirectory() as folder:
        if options.toy:
            save_tiny_lm(Path(folder), "gpt_neo", context=2048)
        else:
            shape = GPTNeoConfig(
                hidden_size=2560, num_layers=32, num_heads=20, attention_types=[[["global", "local"], 16]]
            )
            with device:
                AutoModelForCausalLM.from_config(shape, dtype=dtype).save_pretrained(folder)
            AutoTokenizer.from_pretrained("EleutherAI/gpt-neo-125m").save_pretrained(folder)
        yield folder


def transformers_model(name: str, dtype: torch.dtype, device: torch.device) -> Any:
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    return model.to(device)


def examples(options: Options, split: Split, dataset: Benchmark = MTOP) -> list[Example]:
    if options.toy:
        return demo.generate(split, 200)
    return list(dataset.read(split, DataSettings(), Path(pooch.os_cache("epr-assets"))).examples)


def scoring_slice(pool: Sequence[Example], candidates: int, demonstrations: int) -> list[Pair]:
    """Take part of the job that labels the whole pool: a few demonstrations, each with every query that it serves.

    On average a demonstration serves as many queries as a query has candidates. The sample is drawn from the tenth of
    the pool nearest to that average, so that it shares as much work as the whole job does.
    """
    outputs = [example.output for example in pool]
    served = defaultdict(list)
    for query, scores in enumerate(BM25(outputs).scores(outputs)):
        scores[query] = -np.inf
        for candidate in np.argpartition(-scores, candidates)[:candidates]:
            served[int(candidate)].append(pool[query])
    typical = sorted(served, key=lambda index: (abs(len(served[index]) - candidates), index))
    chosen = random.Random(0).sample(typical[: max(len(pool) // 10, demonstrations)], demonstrations)
    return [Template().pair(pool[i], query, score_stop=True) for i in chosen for query in served[i]]


def few_shot_prompts(pool: Sequence[Example], queries: Sequence[Example], count: int, shots: int = 8) -> list[str]:
    """Write prompts for a sample of the queries, each with its BM25 hits, the best one last."""
    inputs = [query.input for query in random.Random(0).sample(queries, count)]
    hits = (np.argsort(scores, kind="stable")[::-1][:shots] for scores in BM25([e.input for e in pool]).scores(inputs))
    return [Template().text([pool[i] for i in best], Example(text)) for text, best in zip(inputs, hits, strict=True)]
