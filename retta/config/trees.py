"""A configuration as nested dicts: its keys, what its interpolations name, and changing it."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

Config = dict[str, Any]

_DEEPEST = 8  # references are followed no further, since they may go round in a circle
_REFERENCE = re.compile(r"\$\{(?:oc\.select:)?(\.*)([\w.]+)(?:,null)?\}")


def omit(node: Mapping[str, Any], keys: Container[str]) -> Config:
    return {key: value for key, value in node.items() if key not in keys}


def is_under(key: str, parents: Iterable[str]) -> bool:
    return f"{key.lstrip('+')}.".startswith(tuple(f"{parent}." for parent in parents))


def leaves(node: Any, key: str) -> Config:
    """The values within the node at `key`, by their dotted keys."""
    if not (isinstance(node, dict) and node):
        return {key: node}
    return {k: v for name, item in node.items() for k, v in leaves(item, f"{key}.{name}").items()}


def differences(one: Config, other: Config) -> set[str]:
    """The dotted keys at which they differ."""
    tops = [key for key in one | other if one.get(key) != other.get(key)]
    a, b = ({k: v for t in tops for k, v in leaves(c.get(t), t).items()} for c in (one, other))
    return {key for key in a | b if a.get(key) != b.get(key)}


def at(node: Any, path: Iterable[str]) -> Any:
    for part in path:
        node = node.get(part) if isinstance(node, dict) else None
    return node


def assigned(node: Any, key: str, value: Any) -> Config:
    """A copy with the dotted `key` set. As in Hydra, a dict is merged into a dict."""
    if not isinstance(node, dict):  # a part that was given by name is being given its arguments
        node = {"_target_": node} if isinstance(node, str) and "." in node else {}
    first, _, rest = key.partition(".")
    if rest:
        return node | {first: assigned(node.get(first), rest, value)}
    if isinstance(value, dict) and isinstance(node.get(first), dict):
        for name, item in value.items():
            node = assigned(node, f"{first}.{name}", item)
        return node
    return node | {first: value}


def followed(tree: Config, key: str, hops: int = _DEEPEST) -> str:
    """Where the value of `key` really lies, if its path goes through a node such as `${base}`."""
    parts, node = key.split("."), tree
    for depth, part in enumerate(parts[:-1] if hops else ()):
        node = node.get(part, {}) if isinstance(node, dict) else {}
        if target := _target(node, parts[: depth + 1]):
            return followed(tree, ".".join([target, *parts[depth + 1 :]]), hops - 1)
    return key


def dotted_keys(tree: Config, node: Any = None, path: tuple[str, ...] = ()) -> Iterator[str]:
    """Every key, also those that lie behind a reference."""
    for key, value in (tree if node is None else node).items():
        here = (*path, str(key))
        yield ".".join(here)
        real = here
        for _ in range(_DEEPEST):
            if target := _target(value, real):
                real = tuple(followed(tree, target).split("."))
                value = at(tree, real)
        if isinstance(value, dict) and value and len(here) < _DEEPEST:
            yield from dotted_keys(tree, value, here)


def references(node: Any) -> set[str]:
    """Every word within an interpolation, so at least the keys that they read."""
    if isinstance(node, dict | list):
        items = node.values() if isinstance(node, dict) else node
        return {word for item in items for word in references(item)}
    return set(re.findall(r"[\w.]+", node)) if isinstance(node, str) and "${" in node else set()


def is_read_by(key: str, words: set[str]) -> bool:
    """Whether one of those words may name `key`, a node above it or a key below it."""
    parts = key.split(".")
    return any(
        word.strip(".").partition(".")[0] in parts
        if word.startswith(".")
        else f"{key}.".startswith(f"{word.rstrip('.')}.") or word.startswith(f"{key}.")
        for word in words
    )


def _target(value: Any, path: Any) -> str | None:
    match = _REFERENCE.fullmatch(value) if isinstance(value, str) else None
    return match and ".".join([*(path[: -len(match[1])] if match[1] else ()), match[2]])
