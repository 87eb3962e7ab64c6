"""Reading, changing and resolving OmegaConf's nodes.

A key may lead through a reference, as `method.base.entropy` does through `base: ${base}`.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from retta.config import resolvers
from retta.config.trees import Config
from retta.errors import InputError, first_line

_DEEPEST = 6  # keys are listed no further, since references may go round in a circle


@contextmanager
def resolving() -> Iterator[None]:
    """Surround work with nodes: give OmegaConf retta's rules, and reword its complaints."""
    try:
        with resolvers.registered():
            yield
    except OmegaConfBaseException as error:
        raise _explained(error) from None


def value_at(node: Any, key: str) -> Any:
    """Return the value or node at a dotted key, or None if there is none as yet."""
    for part in key.split(".") if key else ():
        if not isinstance(node, DictConfig):
            return None
        node = OmegaConf.select(node, part, throw_on_resolution_failure=False)
    return node


def has_key(config: DictConfig, key: str) -> bool:
    """Return whether the key is there, even if its value is null or has yet to be given."""
    parent_key, _, name = key.rpartition(".")
    parent = value_at(config, parent_key)
    return isinstance(parent, DictConfig) and name in list(parent)


def dotted_keys(node: DictConfig, path: tuple[str, ...] = ()) -> Iterator[str]:
    for name in map(str, node):
        yield ".".join([*path, name])
        child = value_at(node, name)
        if isinstance(child, DictConfig) and len(path) < _DEEPEST:
            yield from dotted_keys(child, (*path, name))


def assign(node: DictConfig, key: str, value: Any) -> None:
    """Set a key as Hydra does, but where its references lead."""
    *parents, name = key.split(".")
    for part in parents:
        child = value_at(node, part)
        if not isinstance(child, DictConfig):
            is_named_part = isinstance(child, str) and "." in child  # it now gets its arguments
            node[part] = {"_target_": child} if is_named_part else {}
        node = node[part]
    OmegaConf.update(node, name, value)


def resolved(node: DictConfig, without: Collection[str] = (), path: str = "") -> Config:
    """Return the node as plain values. The dotted keys `without` are neither read nor returned."""
    config = Config()
    for name in node:
        key = f"{path}{name!s}"
        if key in without:
            continue
        value = node[name]
        if isinstance(value, DictConfig):
            value = resolved(value, without, f"{key}.")
        elif OmegaConf.is_list(value):
            value = OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        config[name] = value  # type: ignore[index]
    return config


def unresolved(node: DictConfig) -> Config:
    config: Any = OmegaConf.to_container(node)
    return config


def _explained(error: OmegaConfBaseException) -> InputError:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, InputError):  # from one of the rules
            return cause
        cause = cause.__context__
    if isinstance(error, MissingMandatoryValue):
        if error.full_key == "model._target_":
            return InputError("Give a value for model._target_, or choose a model.")
        return InputError(f"Give a value for {error.full_key}.")
    where = f"Cannot read {error.full_key}: " if error.full_key else ""
    return InputError(f"{where}{first_line(error)}.")
