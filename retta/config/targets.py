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

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a name"}
# Users' YAML files may name a target where an earlier release had it.
_MOVED = {"retta.data.scenario.Scenario": "retta.streams.scenario.Scenario"}


def bind(node: Mapping[str, Any], where: str, **offers: Any) -> partial[Any]:
    """The node's target with its other keys as arguments, and those `offers` that it takes."""
    target = locate(node.get("_target_"), where)
    try:
        parameters = inspect.signature(target).parameters
    except ValueError:
        raise InputError(f"{where} has no Python signature. Call it from a function.") from None
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    arguments = {name: offer for name, offer in offers.items() if name in parameters}
    for name, value in node.items():
        if name in parameters:
            arguments[name] = _converted(value, parameters[name], f"{where}.{name}")
        elif name != "_target_" and value is not None:
            require(parameters, f"{where}.{name} has no effect: this {where} has no settings.")
            if not takes_any:
                raise unknown("setting", f"{where}.{name}", (f"{where}.{p}" for p in parameters))
            arguments[name] = value
    return partial(target, **arguments)


def part(value: Any, where: str) -> Any:
    """A user's function or class, given as a node, as `module.name` or as itself, with its
    arguments. Any other value is the name of a built-in part, and stays as it is."""
    if isinstance(value, str) and "." in value:
        value = {"_target_": value}
    if isinstance(value, dict):
        return bind(omit(value, ["_partial_"]), where)
    return value


def require_arguments(
    call: partial[Any], where: str, *given: str, offered: Sequence[str] = ()
) -> None:
    """`offered` names what will be supplied to a target that declares it."""
    try:
        offers = dict.fromkeys(open_parameters(call).keys() & offered)
        inspect.signature(call).bind(*given, **offers)
    except TypeError as error:
        how = f" with ({', '.join(map(str, given))})" * bool(given)
        raise InputError(
            f"{where} cannot be called{how}: {error}. Change its parameters, or add the "
            f"missing one to {where}."
        ) from None


def as_path(value: object) -> Path:
    return Path(str(value)).expanduser().absolute()


def locate(name: object, where: str) -> Callable[..., Any]:
    if callable(name):
        return name
    require(isinstance(name, str), f"Name the function or class to call in {where}._target_.")
    logger = logging.getLogger("hydra.utils")
    was_disabled, logger.disabled = logger.disabled, True  # it would repeat the errors below
    try:
        target = get_object(_MOVED.get(str(name), str(name)))
    except (ImportError, ValueError) as error:
        home, _, last = str(name).rpartition(".")
        if module := sys.modules.get(home):
            names = (key for key, value in vars(module).items() if callable(value))
            raise unknown(f"function or class in {home},", last, names) from error
        raise InputError(
            f"Cannot import {where}._target_, {name}: {first_line(error.__cause__ or error)}. "
            "Its file must be installed, in the current folder or in --config-dir."
        ) from error
    finally:
        logger.disabled = was_disabled
    require(callable(target), f"{where}._target_, {name}, is neither a function nor a class.")
    return target


def _converted(value: Any, parameter: inspect.Parameter, key: str) -> Any:
    if isinstance(value, dict) and "_target_" in value:
        try:
            given = without_nulls(value) if parameter.name == "optimizer" else value
            made = instantiate(given, _convert_="all")
        except InstantiationException as error:
            raise InputError(
                f"Cannot build {key}: {first_line(error.__cause__ or error)}."
            ) from None
        # Hydra's own partial would need Hydra wherever the experiment is unpickled.
        return partial(made.func, *made.args, **made.keywords) if value.get("_partial_") else made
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
    if kinds[0] in _KINDS:
        fits = type(value) in kinds or (type(value) is int and float in kinds)
        require(fits, f"{key} must be {_KINDS[kinds[0]]}, not {value!r}.")
    return value
