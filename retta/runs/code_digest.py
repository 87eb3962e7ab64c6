"""A digest of a user's own code, so that an edited method is never answered from an old cell.

It follows the code that is loaded, since a file can change after its import and a notebook has
none. From a class or function it goes on to the helpers and the values that they name. Comments,
docstrings and the rest of the file play no part. Libraries, retta among them, count by name.
"""

import dis
import hashlib
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from retta.data.samples import DataSet
from retta.learner.learner import Learner
from retta.system.hashing import digest

_LIBRARIES = {"retta", "torch", "torchvision", "timm", "transformers", "numpy"}
_LIBRARIES |= sys.stdlib_module_names
_IN_EVERY_MODULE = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules"}
_GROWING = ("append", "extend", "insert")


def own_code_digest(part: object) -> str | None:
    """None if nothing in `part` is the user's."""
    walk = _Walk()
    found = walk.digest_of(part)
    return found[:16] if walk.met_own_code else None


def value_digest(value: object) -> str:
    return _Walk().digest_of(value)[:16]


def qualified_name(target: Any) -> str:
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__qualname__', '')}"


def attributes_of(instance: object) -> dict[str, Any]:
    declared = [each.name for each in fields(instance)] if is_dataclass(instance) else []
    slots = {name: getattr(instance, name) for name in declared if hasattr(instance, name)}
    return slots | getattr(instance, "__dict__", {})


class _Walk:
    def __init__(self) -> None:
        self.met_own_code = False
        self._packages: set[str] = set()  # installed ones that the user named
        self._inside = 0  # how many functions or classes deep
        self._known: dict[int, tuple[object, str]] = {}

    def digest_of(self, value: object) -> str:
        if id(value) not in self._known:
            self._known[id(value)] = value, "itself"
            self._known[id(value)] = value, digest(self._describe(value))
        return self._known[id(value)][1]

    def _describe(self, value: Any) -> Any:
        of = self.digest_of
        if isinstance(value, Learner | DataSet):  # their identity is elsewhere
            return self._describe(type(value))
        if isinstance(value, Tensor | np.ndarray):
            return _array_digest(value)
        if isinstance(value, dict):
            return sorted((of(key), of(item)) for key, item in list(value.items()))
        if isinstance(value, list | tuple | set | frozenset):
            return (
                list(map(of, value)) if isinstance(value, list | tuple) else sorted(map(of, value))
            )
        if isinstance(value, partial):
            places = (key for key, item in value.keywords.items() if isinstance(item, Path))
            return of(value.func), of(value.args), of(value.keywords | dict.fromkeys(places))
        if isinstance(value, MethodType):
            return of(value.__func__), of(value.__self__)
        if isinstance(value, property):
            return of(value.fget)
        if isinstance(value, cached_property):
            return of(value.func)
        if isinstance(value, type) and self._is_own(value.__module__):
            return self._class(value)
        if isinstance(value, FunctionType) and self._is_own(value.__globals__.get("__name__")):
            return self._function(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, staticmethod | classmethod) or "__wrapped__" in _vars(value):
            return of(value.__wrapped__)
        if isinstance(value, type | FunctionType):
            return qualified_name(value)
        if isinstance(value, nn.Module):  # the user chose its layers, even if all are torch's
            self.met_own_code = True
            own = {key: item for key, item in vars(value).items() if key not in _IN_EVERY_MODULE}
            hooks = [*value._forward_pre_hooks.values(), *value._forward_hooks.values()]
            return of(type(value)), of(own), of(hooks)
        if is_dataclass(value) or self._is_own(type(value).__module__):
            return of(type(value)), of(attributes_of(value))
        return re.sub(r" at 0x\w+", "", repr(value))

    def _is_own(self, module: str | None) -> bool:
        """Not installed, or installed and named by the part itself."""
        package = str(module).partition(".")[0]
        if package in _LIBRARIES:
            return False
        if not self._inside:
            self._packages.add(package)
        return package in self._packages or package == "__main__" or not _is_installed(package)

    def _class(self, cls: type) -> Any:
        members = {
            name: member
            for name, member in sorted(vars(cls).items())
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        functions = (member for member in members.values() if isinstance(member, FunctionType))
        written = {name for function in functions for name in _written(function.__code__)}
        kept = {name: member for name, member in members.items() if name not in written}
        return self._own(cls.__name__, cls.__bases__, kept)

    def _function(self, function: FunctionType) -> Any:
        code = function.__code__
        names = {name for each in _nested(code) for name in each.co_names}
        loaded = {i.argval for i in _instructions(code) if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        named = {name: function.__globals__[name] for name in loaded & function.__globals__.keys()}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                named[name] = cell.cell_contents
        imported = {i.argval for i in _instructions(code) if i.opname == "IMPORT_NAME"}
        modules = [value for value in named.values() if isinstance(value, ModuleType)]
        self._inside += 1
        for name in sorted(name for name in imported if name and self._is_own(name)):
            with suppress(ImportError):
                modules.append(import_module(name))
        for module in modules:  # it grows, by the submodules that are named
            if self._is_own(module.__name__):
                for name in sorted(names & vars(module).keys()):
                    named[f"{module.__name__}.{name}"] = member = vars(module)[name]
                    modules += [member] * (isinstance(member, ModuleType) and member not in modules)
        self._inside -= 1
        read = {name: named[name] for name in sorted(named.keys() - _written(code))}
        steps = [
            (i.opname, None if isinstance(i.argval, CodeType) else i.argval)
            for i in _instructions(code)
        ]
        return self._own(steps, function.__defaults__, function.__kwdefaults__, read)

    def _own(self, *contents: object) -> str:
        self.met_own_code = True
        self._inside += 1
        found = self.digest_of(contents)
        self._inside -= 1
        return found


def _vars(value: object) -> Any:
    return getattr(value, "__dict__", {})


def _is_installed(package: str) -> bool:
    with suppress(ImportError, ValueError):  # a notebook's or a script's module has no spec
        if spec := find_spec(package):
            place = spec.origin or next(iter(spec.submodule_search_locations or []), "")
            return bool({"site-packages", "dist-packages"} & set(Path(place).parts))
    return False


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [instruction for each in _nested(code) for instruction in dis.get_instructions(each)]


def _written(code: CodeType) -> set[str]:
    """Names that the code assigns or appends to. They are its counters and logs, not settings."""
    steps = _instructions(code)
    stored = {i.argval for i in steps if i.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    grown = {one.argval for one, two in pairwise(steps) if two.argval in _GROWING}
    return {name for name in stored | grown if isinstance(name, str)}


def _array_digest(array: Any) -> Any:
    if isinstance(array, Tensor):
        flat = array.detach().cpu().contiguous().flatten()
        content = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
    else:
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return str(array.dtype), list(array.shape), hashlib.sha256(content).hexdigest()
