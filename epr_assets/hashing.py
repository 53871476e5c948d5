"""Ids, splits, fingerprints and cache keys all rest on these hashes, so they must never change."""

import hashlib
import json
from pathlib import Path


def digest(*parts: object) -> bytes:
    """Give 16 bytes that depend on the JSON form of the parts, and on nothing else."""
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=16).digest()


def fingerprint(*parts: object) -> str:
    return digest(*parts)[:8].hex()


def number(*parts: object) -> int:
    """Give a uniform 64-bit number."""
    return int.from_bytes(digest(*parts)[:8])


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
