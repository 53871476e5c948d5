"""Times building an epoch of `epr_plus`'s batches, with every example as a query, in a pool and in ten times it.

The time is that of preparing the pool, plus that of a sample of batches, scaled to the whole epoch.
"""

import random
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks import inputs
from benchmarks.measure import Options, Row
from epr_assets.data.demo import generate
from epr_assets.training.encoders.dual_encoder import SharedEncoder
from epr_assets.training.recipes import Neighbourhoods
from epr_assets.training.surrogate import SIMILAR_INPUTS, SIMILAR_OUTPUTS, Overlaps, Surrogate

_BATCH_SIZE, _SAMPLE = 120, 10


def rows(options: Options) -> list[Row]:
    small = 200 if options.toy else 15_000
    # A process of its own has a peak memory of its own. A spawned one would start with this process's peak.
    with inputs.encoder_name(options) as encoder, ProcessPoolExecutor(1, get_context("forkserver")) as process:
        (first, _), (second, peak) = process.map(_epoch, [encoder] * 2, [small, 10 * small])
    work, beside = f"an epoch's batches, pool of {10 * small:,}", f"a pool of {small:,}"
    return [Row(work, beside, second, first, "CPU s", second / first, f"peak memory {peak:.1f} GB")]


def _epoch(encoder: str, size: int) -> tuple[float, float]:
    model, pool, rng = SharedEncoder.pretrained(encoder, None, 256), generate("train", size), random.Random(0)
    started = time.process_time()
    overlaps = Overlaps(pool)
    helpful = Surrogate(overlaps, dict.fromkeys(overlaps.terms, (0.1, 0.1)) | dict(SIMILAR_OUTPUTS))
    alike = Surrogate(overlaps, SIMILAR_INPUTS)
    batches = Neighbourhoods(model, pool, helpful.among, alike.among, overlaps.frequent_parts())
    prepared = time.process_time()
    for _ in range(_SAMPLE):
        batches.batch(rng.sample(range(size), _BATCH_SIZE), rng)
    seconds = prepared - started + (time.process_time() - prepared) / _SAMPLE * size / _BATCH_SIZE
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
