"""A digest of a Python object by all that it holds and names, as it is loaded now.

From a user's class or function it goes on to the helpers and values that they name. A library's
classes and functions count by name.
"""

import dis
import hashlib
import os
import re
import sys
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from importlib import import_module
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

import retta
from retta.learner.capture.contents import closure_of
from retta.learner.capture.logs import Logs
from retta.learner.learner import Learner
from retta.methods.method import Method
from retta.runs.code.sources import is_users, modules_starting_with, source_of
from retta.system.hashing import digest

_IN_EVERY_MODULE = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules"}
_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_MOST_NAMES = 100  # a longer list is data, and no setting
_IMPORTING = {"import_module", "__import__"}
_WRITING = re.compile(r"(write|save|dump)\w*|to_csv|to_json|\w*FileHandler|basicConfig")
_WRITING_MODE = re.compile(r"[wax][bt+]*")


class Walk:
    """One walk from one object. Its `package` counts as the user's even if it is installed."""

    def __init__(self, package: str, logs: Logs) -> None:
        self.is_users = cache(partial(is_users, named=package))
        self.modules: set[str] = set()  # that it meets
        self.names: list[str] = []  # the text in arguments, defaults and attributes
        self.constants: list[str] = []  # the text in globals, closures and libraries' objects
        self.may_write = False  # whether a function names a way to write a file
        self.methods: list[type[Method]] = []
        self.definitions: dict[str, str] = {}  # digests of what another process would import
        self._logs = logs
        self._importing: list[list[str]] = []  # the text of each function that computes an import
        self._waiting: list[tuple[str, object]] = []
        self._known: dict[int, tuple[object, str]] = {}
        self._source_of = cache(source_of)

    def through(self, value: object) -> str:
        """Return the digest of an object, but for the `definitions` that it names."""
        found = self._of_settings(value)
        for name, definition in self._waiting:  # it grows, and so keeps the recursion shallow
            earlier = self.definitions.get(name)  # such as a property's other function
            self.definitions[name] = digest([earlier, self._describe(definition)])
        for texts in self._importing:
            named = (text for text in (*texts, *self.names) if self.is_users(text.lstrip(".")))
            self.modules.update(*map(modules_starting_with, named))
        return found

    def _of(self, value: object) -> str:
        if type(value) in _PLAIN:
            return ascii(value)
        if id(value) not in self._known:  # the value is kept, so that its id is not used again
            name = self._importable_name(value)
            self._known[id(value)] = value, name or "itself"
            if name:
                self._waiting.append((name, value))
            else:
                self._known[id(value)] = value, digest(self._describe(value))
        return self._known[id(value)][1]

    def _of_settings(self, values: object) -> str:
        self.names += names_in(values)
        return self._of(values)

    def _importable_name(self, value: object) -> str | None:
        if not isinstance(value, type | FunctionType) or "<" in value.__qualname__:
            return None
        is_in_file = self.is_users(value.__module__) and self._source_of(value.__module__)
        return qualified_name(value) if is_in_file else None

    def _describe(self, value: Any) -> Any:
        of = self._of
        if isinstance(value, Learner):  # its settings and its model have digests of their own
            return "learner"
        if isinstance(value, Tensor | np.ndarray):
            return _array_digest(value)
        if isinstance(value, dict):
            return [(of(key), of(item)) for key, item in self._logs.given(value).items()]
        if isinstance(value, list | deque):
            return list(map(of, self._logs.given(value).values())), getattr(value, "maxlen", None)
        if isinstance(value, tuple):
            return list(map(of, value))
        if isinstance(value, set | frozenset):
            return sorted(map(of, self._logs.given(value) if isinstance(value, set) else value))
        if isinstance(value, torch.jit.ScriptFunction):
            return cast(Any, value).inlined_graph.str(print_source_ranges=False)
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, property | cached_property):
            return of(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, staticmethod | classmethod) or "__wrapped__" in _vars(value):
            return of(value.__wrapped__)
        if isinstance(value, nn.Module):
            state = {key: item for key, item in vars(value).items() if key not in _IN_EVERY_MODULE}
            hooks = [*value._forward_pre_hooks.values(), *value._forward_hooks.values()]
            return of(type(value)), of(state), of(hooks)
        try:  # as pickle would take it apart
            maker, *parts = value.__reduce_ex__(4)
            parts = [list(each) if isinstance(each, Iterator) else each for each in parts]
        except Exception:  # each class has its own way to refuse
            return of(type(value)), re.sub(r" at 0x\w+", "", repr(value))
        self.constants += names_in(parts)
        is_setting = isinstance(value, partial) or self.is_users(type(value).__module__)
        return of(maker), self._of_settings(parts) if is_setting else of(parts)

    def _class(self, cls: type) -> Any:
        self.modules.add(cls.__module__)
        if issubclass(cls, Method):
            self.methods.append(cls)
        if not self.is_users(cls.__module__):
            return qualified_name(cls), cls.version if issubclass(cls, Method) else None
        members = {
            name: member
            for name, member in vars(cls).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        return cls.__qualname__, self._of(cls.__bases__), self._of_settings(members)

    def _function(self, function: FunctionType) -> Any:
        module = function.__globals__.get("__name__", "__main__")  # even if it wraps another's
        self.modules.add(module)
        if not self.is_users(module):
            return qualified_name(function), self._of(closure_of(function))
        steps = list(_steps(function.__code__))
        names = {value for _, value in steps if isinstance(value, str)}
        read = {value for step, value in steps if step in ("LOAD_GLOBAL", "LOAD_NAME")}
        scope = function.__globals__
        named = {name: scope[name] for name in read & scope.keys()} | closure_of(function)
        texts = [value for step, value in steps if step == "LOAD_CONST" and isinstance(value, str)]
        texts += names_in(named)
        with _on_path(_folders_in(texts, scope) if {"sys", "path"} <= names else []):
            for name in {value for step, value in steps if step == "IMPORT_NAME" and value}:
                if self.is_users(name) or name == "retta":
                    with suppress(ImportError):
                        named[f"import {name}"] = import_module(name)
        named |= self._attributes([v for v in named.values() if isinstance(v, ModuleType)], names)
        self.constants += names_in(named)
        self.may_write |= any(map(_WRITING.fullmatch, names))
        self.may_write |= "open" in names and any(map(_WRITING_MODE.fullmatch, texts))
        if names & _IMPORTING:
            self._importing.append(texts)
        defaults = self._of_settings((function.__defaults__, function.__kwdefaults__))
        return self._of(steps), defaults, self._of(dict(sorted(named.items())))

    def _attributes(self, modules: list[ModuleType], names: set[str]) -> dict[str, Any]:
        """Return what a function can reach as `module.name`, of the user's and of retta's."""
        found: dict[str, Any] = {}
        for module in modules:  # it grows, by the submodules that are named
            if module is retta:
                found |= {f"retta.{n}": getattr(retta, n) for n in names & {*retta.__all__, "kit"}}
            elif self.is_users(module.__name__):
                members = vars(module)
                for name in names & members.keys():
                    found[f"{module.__name__}.{name}"] = member = members[name]
                    if isinstance(member, ModuleType) and member not in modules:
                        modules.append(member)
        return found


def names_in(value: object, depth: int = 8) -> Iterator[str]:
    """Yield each text and path in a setting, alone or within lists and dicts."""
    if isinstance(value, str | PurePath):
        yield os.path.expanduser(value)  # noqa: PTH111 (it may be any text)
    elif isinstance(value, Mapping | list | tuple) and len(value) <= _MOST_NAMES and depth:
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from names_in(item, depth - 1)


def qualified_name(target: Any) -> str:
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__qualname__', '')}"


def attributes_of(instance: object) -> dict[str, Any]:
    """Return an object's attributes, those in slots included."""
    slots = (name for cls in type(instance).__mro__ for name in vars(cls).get("__slots__", ()))
    filled = (name for name in slots if not name.startswith("__") and hasattr(instance, name))
    return {name: getattr(instance, name) for name in filled} | _vars(instance)


def _folders_in(texts: Sequence[str], scope: Mapping[str, Any]) -> list[Path]:
    """Return the folders that these texts name, alone or in a row, from here or from a module."""
    starts = [Path.cwd(), Path(scope.get("__file__", "")).absolute().parent]
    found: list[Path] = []
    for text in dict.fromkeys(filter(None, texts)):
        found += filter(os.path.isdir, [folder / text for folder in (*starts, *found)])
    return found


@contextmanager
def _on_path(folders: Sequence[Path]) -> Iterator[None]:
    """Import from the folders that a function is about to add to the path."""
    before = list(sys.path)
    sys.path[:0] = map(str, reversed(folders))
    try:
        yield
    finally:
        if folders:
            sys.path[:] = before


def _steps(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Yield the instructions of a function and of those within it, without their layout."""
    bytecode: Any = dis.Bytecode(code)
    steps = [step for step in bytecode if step.opname not in ("NOP", "EXTENDED_ARG")]
    place_of = partial(bisect_left, [step.offset for step in steps])
    handlers = {
        place: place_of(entry.target)
        for entry in bytecode.exception_entries
        for place in range(place_of(entry.start), place_of(entry.end))
    }
    yield "FRAME", (code.co_varnames, tuple(handlers.items()))
    for step in steps:
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if isinstance(value, CodeType):
            yield from _steps(value)
        else:
            yield step.opname, place_of(value) if step.opcode in dis.hasjrel else value


def _vars(value: object) -> dict[str, Any]:
    return dict(getattr(value, "__dict__", {}))


def _array_digest(array: Any) -> Any:
    if isinstance(array, Tensor):
        flat = array.detach().cpu().contiguous().flatten()
        content = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
    else:
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return str(array.dtype), list(array.shape), hashlib.sha256(content).hexdigest()
