"""An application that only chooses examples, by an export or by its peer. `runtime.py` starts it afresh to time it.

It prints a line at its first prompt and another after all its queries, and then waits to have its memory read.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

Select = Callable[[str], list[str]]


def exported(folder: Path, first: str) -> Select:
    import epr_bench

    retriever = epr_bench.Retriever.load(folder)
    retriever.prompt(first)
    return lambda text: [hit.input for hit in retriever.select(text)]


def sentence_transformers(folder: Path, first: str) -> Select:
    """The peer counts no tokens and checks no files."""
    import faiss
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder.with_name("sbert")), device="cpu", local_files_only=True)
    index, pool = faiss.read_index(str(folder / "index.faiss")), json.loads((folder / "texts.json").read_bytes())

    def find(text: str) -> list[int]:
        return list(index.search(model.encode([text], normalize_embeddings=True), 8)[1][0])

    "".join(f"{pool['input'][at]}\t{pool['output'][at]}\n" for at in find(first))
    return lambda text: [pool["input"][at] for at in find(text)]


if __name__ == "__main__":
    way, folder, *texts = sys.argv[1:]
    select = globals()[way](Path(folder), texts[0])
    print(json.dumps(time.process_time()), flush=True)
    passes = []
    for _ in range(2):
        cpu, wall = time.process_time(), time.perf_counter()
        hits = [select(text) for text in texts]
        passes.append([time.process_time() - cpu, time.perf_counter() - wall, hits])
    print(json.dumps(min(passes)), flush=True)
    sys.stdin.read()
