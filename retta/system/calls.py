"""A part declares what it needs by naming it as a parameter, and its caller supplies it."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter, signature
from typing import Any, TypeVar

T = TypeVar("T")

FROM_SOURCE = ("source_batches", "labelled_source_batches", "fisher")
SUPPLIES = ("mean", "std", "class_names", *FROM_SOURCE)  # what a method may ask for


def open_parameters(target: Callable[..., Any]) -> dict[str, Parameter]:
    """Return the parameters that no setting has filled."""
    filled = target.keywords if isinstance(target, partial) else {}
    return {name: p for name, p in signature(target).parameters.items() if name not in filled}


def call_offering(target: Callable[..., T], *arguments: Any, **offers: Any) -> T:
    """Call `target` with these arguments, and with the offers that it declares."""
    declared = open_parameters(target)
    return target(*arguments, **{name: offers[name] for name in offers if name in declared})
