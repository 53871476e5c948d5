"""Searches every byte of a folder for texts, also inside what is compressed."""

import base64
import re
import sqlite3
import zlib
from contextlib import closing, suppress

import pyarrow.parquet as pq


def holders(folder, texts):
    """Return each file that holds any of the texts, in its name or its contents, with those that it holds."""
    found = {}
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        # Reading a database folds its write-ahead log in, so the raw bytes of all files are read first.
        found[path] = str(path.relative_to(folder)).encode() + path.read_bytes()
    found = {path: (raw + b"".join(_decoded(path, raw))).lower() for path, raw in found.items()}
    held = {path: [text for text in texts if text.lower().encode() in content] for path, content in found.items()}
    return {path: some for path, some in held.items() if some}


def _decoded(path, raw):
    packed = [base64.b64decode(run + b"==") for run in re.findall(rb"(?:[A-Za-z0-9+/]{4}){25,}", raw)]
    if path.suffix == ".parquet":
        yield str(pq.read_table(path).to_pylist()).encode()
    if path.suffix in (".db", ".sqlite"):
        with closing(sqlite3.connect(path)) as database:
            for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                rows = database.execute(f'SELECT * FROM "{table}"')
                packed += [cell for row in rows for cell in row if isinstance(cell, bytes)]
    for content in packed:
        yield content
        with suppress(zlib.error):
            yield zlib.decompress(content, wbits=47)
