"""Digests and seeds that are the same in every process and on every machine."""

import hashlib
import json
from typing import Any


def digest(value: object) -> str:
    """Return the SHA-256 of anything JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def derive_seed(*parts: str | int | None) -> int:
    """Return a seed for one purpose, unrelated to the seed for any other."""
    return int(digest(parts)[:15], 16)


def without_nulls(value: Any) -> Any:
    """Leave out unset options, so that a release can add some and keep its digests."""
    if not isinstance(value, dict):
        return value
    return {
        key: without_nulls(item) if isinstance(item, dict) else item  # which saves most calls
        for key, item in value.items()
        if item is not None
    }
