"""Running the body of a torch function that is written in Python.

Such a function first asks whether an argument overrides it, so calling it from the override would
never end. `torch.overrides.redispatch_function` gets past that, but only from torch 2.13.
"""

import inspect
from collections.abc import Callable
from functools import cache
from types import CellType, FunctionType
from typing import Any

_QUESTIONS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


@cache
def body_of(function: Any) -> Callable[..., Any]:
    """Copy the function so that it finds no override. The operations that it calls still do."""
    names = function.__globals__ | dict.fromkeys(_QUESTIONS, lambda *arguments: False)
    cells = tuple(_enclosed(cell, function) for cell in function.__closure__ or ())
    body = FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
    body.__kwdefaults__ = function.__kwdefaults__
    return body


def _enclosed(cell: CellType, wrapper: Any) -> CellType:
    """Treat likewise the functions that a wrapper such as `F.max_pool2d` leaves to ask."""
    inner = cell.cell_contents
    return CellType(body_of(inner)) if inspect.isfunction(inner) and inner is not wrapper else cell
