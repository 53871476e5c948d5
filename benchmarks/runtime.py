"""Times an export beside sentence-transformers with a flat index, each in a new process and on one thread."""

import json
import os
import random
import subprocess
import sys
import time
import venv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import faiss
import psutil

from benchmarks import inputs
from benchmarks.index import extended
from benchmarks.measure import Options, Row
from epr_assets import PromptRetriever
from epr_assets.runtime.dense import DenseSearcher, build_index, flat_index
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import Packer, Tokens
from epr_assets.runtime.template import Template
from epr_assets.tracking.export import Export
from epr_assets.training.encoders.dual_encoder import SharedEncoder
from epr_assets.training.encoders.on_torch import OnTorch, read_encoder
from epr_assets.training.encoders.sbert import SentenceEncoder

PEER = "sentence_transformers"
REAL_VECTORS = 1000
QUERIES = 100


@dataclass(frozen=True)
class Run:
    start_cpu: float
    start_wall: float
    select_cpu: float
    select_wall: float
    hits: list[list[str]]
    resident: float


def rows(options: Options) -> list[Row]:
    small, large = (200, 200) if options.toy else (10_000, 130_000)
    examples = random.Random(0).sample(every := inputs.examples(options, "train"), len(every))
    texts = [example.input for example in inputs.examples(options, "dev")[:QUERIES]]
    with TemporaryDirectory() as scratch:
        _save(options, folder := Path(scratch), examples, {small, large})
        Export("bench", folder / "export").write(PromptRetriever.load(folder / f"exported-{small}"))
        python = Path(sys.executable) if options.toy else _install(folder)
        runs = {
            size: {way: _run(python, folder, way, size, texts, options) for way in ("exported", PEER)}
            for size in {small, large}
        }
        found = list(_compare(runs, small, large))
        return found if options.toy else [*found, _environment(folder / "environment")]


def _save(options: Options, folder: Path, examples: Sequence[Example], sizes: set[int]) -> None:
    """Only some vectors are those of their texts. A search takes as long whatever the texts are."""
    with inputs.encoder_name(options) as name, inputs.model_name(options) as lm:
        SentenceEncoder(name).save(folder / "sbert")
        encoder = SharedEncoder.pretrained(name, None, 256)
        packer = Packer(Template(), Tokens.from_model(lm), 2048, 128, 8, False)
    OnTorch(encoder).save(folder / "onnx")
    served, real = read_encoder(folder / "onnx"), encoder.embed_pool(examples[:REAL_VECTORS])
    for size in sizes:
        cycled = (examples[at % len(examples)] for at in range(size))
        pool, vectors = (
            [Example(f"{one.input} {at}", one.output) for at, one in enumerate(cycled)],
            extended(real, size),
        )
        searcher = DenseSearcher(pool, served, build_index(pool, served, vectors))
        PromptRetriever(searcher, packer, 1).save(folder / f"exported-{size}")
        (peer := folder / f"{PEER}-{size}").mkdir()
        faiss.write_index(flat_index(vectors), str(peer / "index.faiss"))
        texts = {"input": [one.input for one in pool], "output": [one.output for one in pool]}
        (peer / "texts.json").write_text(json.dumps(texts))


def _install(folder: Path) -> Path:
    venv.create(folder / "environment", symlinks=True)
    python = folder / "environment/bin/python"
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", folder / "export"], check=True)
    return python


def _run(python: Path, folder: Path, way: str, size: int, texts: Sequence[str], options: Options) -> Run:
    ours, root = way == "exported", Path(__file__).parents[1]
    saved = folder / f"{way}-{size}"
    command = [python if ours else sys.executable, "-P", root / "benchmarks/application.py", way, saved, *texts]
    path = str(root) if not ours else str(folder / "export") if options.toy else ""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "PYTHONPATH": path}
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        cpu, wall = json.loads(process.stdout.readline()), time.perf_counter() - start
        *seconds, hits = json.loads(process.stdout.readline())
        resident = psutil.Process(process.pid).memory_info().rss / 1e6
    return Run(cpu, wall, *(1000 * each / len(texts) for each in seconds), hits, resident)


def _compare(runs: dict[int, dict[str, Run]], small: int, large: int) -> Iterator[Row]:
    def row(work: str, ours: float, theirs: float, unit: str, notes: str) -> Row:
        return Row(work, "sentence-transformers and a flat index", ours, theirs, unit, theirs / ours, notes)

    ours, theirs = runs[small]["exported"], runs[small][PEER]
    notes = f"wall {ours.start_wall:.2f} and {theirs.start_wall:.1f} s; {_shared(ours, theirs)}"
    yield row(f"cold start to a prompt, pool of {small:,}", ours.start_cpu, theirs.start_cpu, "CPU s", notes)
    yield row(f"resident memory, pool of {small:,}", ours.resident, theirs.resident, "MB", "")
    ours, theirs = runs[large]["exported"], runs[large][PEER]
    notes = f"wall {ours.select_wall:.1f} and {theirs.select_wall:.1f} ms; {_shared(ours, theirs)}"
    yield row(f"one select, pool of {large:,}", ours.select_cpu, theirs.select_cpu, "CPU ms", notes)


def _shared(ours: Run, theirs: Run) -> str:
    share = fmean(len({*found} & {*expected}) / 8 for found, expected in zip(ours.hits, theirs.hits, strict=True))
    if share < 0.98:
        raise AssertionError(f"The export finds only {share:.1%} of its peer's hits.")
    return f"{share:.1%} of the same hits"


def _environment(folder: Path) -> Row:
    def megabytes(root: Path) -> float:
        return sum(path.lstat().st_size for path in root.rglob("*") if path.is_file()) / 1e6

    notes = f"{megabytes(next(folder.glob('lib/*/site-packages/epr_bench'))):.0f} MB of it is the retriever"
    return Row("an export's environment", "", megabytes(folder), None, "MB", None, notes)
