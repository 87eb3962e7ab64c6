"""A resolved configuration is nested dicts, whose values have dotted keys."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

Config = dict[str, Any]


def omit(node: Mapping[str, Any], keys: Container[str]) -> Config:
    return {key: value for key, value in node.items() if key not in keys}


def is_under(key: str, parents: Iterable[str]) -> bool:
    """Return whether the key, with or without its +, is one of the parents or lies within one."""
    return f"{key.lstrip('+')}.".startswith(tuple(f"{parent}." for parent in parents))


def leaves(node: Any, key: str = "") -> Config:
    """Return the values within the node at `key`, by their dotted keys."""
    if not (isinstance(node, dict) and node):
        return {key: node}
    found: Config = {}
    for name, child in node.items():
        found |= leaves(child, f"{key}.{name}" if key else str(name))
    return found
