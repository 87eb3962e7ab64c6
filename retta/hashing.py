"""Digests and seeds that are the same in every process and on every machine."""

import hashlib
import json


def digest(value: object) -> str:
    """The SHA-256 of anything JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def derive_seed(*parts: str | int | None) -> int:
    """A seed for one purpose, unrelated to the seed for any other."""
    return int(digest(parts)[:15], 16)
