"""Turning a config node with a `_target_` into a call, with its settings checked first."""

import inspect
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import UnionType
from typing import Any, get_args

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from retta.config.trees import omit
from retta.errors import InputError, first_line, require, unknown
from retta.system.calls import open_parameters
from retta.system.hashing import without_nulls

WRAP = "retta.wrap"  # the target whose node names a `factory`
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a name"}


def bind(
    node: Mapping[str, Any], where: str, target: Callable[..., Any] | None = None
) -> partial[Any]:
    """Return the node's `_target_`, or else `target`, with the node's other keys as arguments."""
    target = target or locate(node.get("_target_"), where)
    parameters = parameters_of(target, where)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    arguments = {}
    for name, value in omit(node, ["_target_"]).items():
        if name in parameters:
            arguments[name] = _converted(value, parameters[name], f"{where}.{name}")
        elif value is not None:
            require(parameters, f"{where}.{name} has no effect: this {where} has no settings.")
            if not takes_any:
                raise unknown("setting", f"{where}.{name}", (f"{where}.{p}" for p in parameters))
            arguments[name] = value
    return partial(target, **arguments)


def part(value: Any, where: str) -> Any:
    """Return the user's function or class that a node or `module.name` gives, with its arguments.

    Any other value, such as the name of a built-in part, stays as it is.
    """
    if isinstance(value, str) and "." in value:
        value = {"_target_": value}
    if isinstance(value, dict):
        return bind(omit(value, ["_partial_"]), where)
    return value


def parameters_of(target: Callable[..., Any], where: str) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(target).parameters
    except ValueError:
        raise InputError(f"{where} has no Python signature. Call it from a function.") from None


def require_arguments(
    call: Callable[..., Any], where: str, *given: str, offered: Sequence[str] = ()
) -> None:
    """Refuse a call that lacks an argument. It gets those `offered` that it declares."""
    parameters_of(call, where)
    try:
        offers = dict.fromkeys(open_parameters(call).keys() & offered)
        inspect.signature(call).bind(*given, **offers)
    except TypeError as error:
        how = f" with ({', '.join(given)})" if given else ""
        raise InputError(
            f"{where} cannot be called{how}: {error}. Change its parameters, or add the "
            f"missing one to {where}."
        ) from None


def as_path(value: object) -> Path:
    return Path(str(value)).expanduser().absolute()


def locate(name: object, where: str, key: str = "_target_") -> Callable[..., Any]:
    """Import the function or class that the setting `where.key` names."""
    require(isinstance(name, str), f"Name the function or class to call in {where}.{key}.")
    logger = logging.getLogger("hydra.utils")
    was_disabled = logger.disabled
    logger.disabled = True  # it would repeat the errors below
    try:
        target = get_object(str(name))
    except (ImportError, ValueError) as error:
        home, _, last = str(name).rpartition(".")
        if module := sys.modules.get(home):
            names = (each for each, value in vars(module).items() if callable(value))
            raise unknown(f"function or class in {home},", last, names) from error
        raise InputError(
            f"Cannot import {where}.{key}, {name}: {first_line(error.__cause__ or error)}. "
            "Its file must be installed, in the current folder or in --config-dir."
        ) from error
    finally:
        logger.disabled = was_disabled
    require(callable(target), f"{where}.{key}, {name}, is neither a function nor a class.")
    return target


def wrapping(factory: object) -> Callable[..., Any]:
    """Return `retta.wrap` of the factory with this name."""
    return locate(WRAP, "method")(locate(factory, "method", "factory"))


def _converted(value: Any, parameter: inspect.Parameter, key: str) -> Any:
    if isinstance(value, dict) and "_target_" in value:
        return _instantiated(without_nulls(value) if parameter.name == "optimizer" else value, key)
    if isinstance(value, list) and isinstance(parameter.default, tuple):
        return tuple(value)
    if type(value) is type(parameter.default) and not isinstance(value, str):
        return value  # whatever its annotation says, as in `size: int = None`
    hint = parameter.annotation
    kinds = get_args(hint) if isinstance(hint, UnionType) else (hint,)
    if value is None and type(None) in kinds:
        return None
    if Path in kinds:
        require(
            value is not None,
            f"Give the data's place as {key}=PATH, or set RETTA_DATA to the folder that holds it.",
        )
        return as_path(value)
    if all(kind in (*_KINDS, type(None)) for kind in kinds):
        fits = type(value) in kinds or (type(value) is int and float in kinds)
        require(fits, f"{key} must be {_KINDS.get(kinds[0], 'null')}, not {value!r}.")
    return value


def _instantiated(node: Mapping[str, Any], key: str) -> Any:
    try:
        made = instantiate(node, _convert_="all")
    except InstantiationException as error:
        raise InputError(f"Cannot build {key}: {first_line(error.__cause__ or error)}.") from None
    # Hydra's own partial would need Hydra wherever the experiment is unpickled.
    return partial(made.func, *made.args, **made.keywords) if node.get("_partial_") else made
