"""A digest of a Python object by all that it holds and names, as it is loaded now.

From a user's class or function it goes on to the helpers and values that they name. A library's
classes and functions count by name. It also notes the modules and the files that it meets.
"""

import copyreg
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import MISSING, fields, is_dataclass
from functools import cache, cached_property, partial
from importlib import import_module
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import retta
from retta.data.samples import DataSet
from retta.learner.learner import Learner
from retta.methods.method import Method
from retta.runs.named_files import names_in, paths_in
from retta.runs.sources import Source, is_installed, is_standard, nested, source_of, steps_of
from retta.system.hashing import digest

_NEVER_USERS = ("retta", "torch", "numpy")  # wherever they lie
_LIBRARIES = ("torchvision", "timm", "transformers", "open_clip", "datasets")  # unless copied
_IN_EVERY_MODULE = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules"}
_DOTTED = re.compile(r"\w+(\.\w+)+")
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range)


class Walk:
    """One walk from one object.

    Args:
        package: counts as the user's even if it is installed, as that of a part itself does.
    """

    def __init__(self, package: str) -> None:
        self._is_users = cache(partial(is_users, named=package))
        self.modules: set[str] = set()  # the user's, and names within retta
        self.files: list[Path] = []  # that arguments, defaults and attributes name
        self.methods: list[type[Method]] = []
        # What another process would import by name, and so might load differently.
        self.imported: dict[str, str] = {}
        self._definitions: list[tuple[str, object]] = []
        self._known: dict[int, tuple[object, str]] = {}
        self._source: Source | None = None  # of the code that names the value in hand
        self._source_of = cache(source_of)

    def through(self, value: object) -> str:
        """Return the digest of an object. What it names in files has digests in `imported`."""
        found = self._digest_of_settings(value)
        for name, definition in self._definitions:  # it grows, and so keeps the recursion shallow
            described = self._describe(definition)
            self.imported[name] = digest([self.imported.get(name), described])  # names can repeat
        return found

    def is_users(self, module: str | None) -> bool:
        return self._is_users(str(module).partition(".")[0])

    def _digest_of(self, value: object) -> str:
        if type(value) in _PLAIN:
            return ascii(value)
        if id(value) not in self._known:  # the value is kept, so that its id is not used again
            name = self._importable_name(value)
            self._known[id(value)] = value, name or "itself"
            if name:
                self._definitions.append((name, value))
            else:
                self._known[id(value)] = value, digest(self._describe(value))
        return self._known[id(value)][1]

    def _digest_of_settings(self, values: object) -> str:
        """Return the digest of values that may name a file, or something in a module."""
        self.files += paths_in(values)
        for name in names_in(values):
            if _DOTTED.fullmatch(name):
                self._meet(name)
        return self._digest_of(values)

    def _importable_name(self, value: object) -> str | None:
        """Return the name of a class or function that a user's file defines at its top."""
        if isinstance(value, type):
            module, name = value.__module__, value.__qualname__
        elif isinstance(value, FunctionType):
            module, name = _module_of(value), value.__code__.co_qualname
        else:
            return None
        is_importable = "<" not in name and self.is_users(module) and self._source_of(module)
        return f"{module}.{name}" if is_importable else None

    def _describe(self, value: Any) -> Any:
        of = self._digest_of
        if isinstance(value, Learner | DataSet):  # what they hold has digests of its own
            return of(type(value))
        if isinstance(value, Tensor | np.ndarray):
            return _array_digest(value)
        if isinstance(value, dict):
            return [(of(key), of(item)) for key, item in list(value.items())]
        if isinstance(value, list | tuple):
            return list(map(of, value))
        if isinstance(value, set | frozenset):
            return sorted(map(of, value))
        if isinstance(value, PurePath):
            return str(value)
        if isinstance(value, partial):
            return of(value.func), self._digest_of_settings((value.args, value.keywords))
        if isinstance(value, MethodType):
            return of(value.__func__), of(value.__self__)
        if isinstance(value, property):
            return of(value.fget), of(value.fset)
        if isinstance(value, cached_property):
            return of(value.func)
        if isinstance(value, ModuleType):
            self._meet(value.__name__)
            return value.__name__
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, staticmethod | classmethod) or "__wrapped__" in _vars(value):
            return of(value.__wrapped__)
        return self._instance(value)

    def _instance(self, value: Any) -> Any:
        of = self._digest_of
        if isinstance(value, nn.Module):
            state = {key: item for key, item in vars(value).items() if key not in _IN_EVERY_MODULE}
            hooks = [*value._forward_pre_hooks.values(), *value._forward_hooks.values()]
            return of(type(value)), of(state), of(hooks)
        if is_dataclass(value) or self.is_users(type(value).__module__):
            return of(type(value)), self._digest_of_settings(attributes_of(value))
        if self._source is None:  # or else the file says how it is made
            with suppress(Exception):  # each class has its own way to refuse
                reduce = copyreg.dispatch_table.get(type(value))
                parts: Any = reduce(value) if reduce else value.__reduce_ex__(4)
                return [of(list(each) if hasattr(each, "__next__") else each) for each in parts]
        return re.sub(r" at 0x\w+", "", repr(value))

    def _class(self, cls: type) -> Any:
        if issubclass(cls, Method):
            self.methods.append(cls)
        self._meet(cls.__module__)
        if not self.is_users(cls.__module__):
            return qualified_name(cls), cls.version if issubclass(cls, Method) else None
        members = {
            name: member
            for name, member in sorted(vars(cls).items())
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        with self._within(cls.__module__) as source:
            values = self._digest_of_settings(_without_logs(members, source))
            return cls.__qualname__, self._digest_of(cls.__bases__), values

    def _function(self, function: FunctionType) -> Any:
        code, module = function.__code__, _module_of(function)
        self._meet(module)
        if not self.is_users(module):  # it may be a decorator's, around one of the user's
            return qualified_name(function), self._digest_of(closure_of(function))
        steps = steps_of(code)
        with self._within(module) as source:
            read = {value for step, value in steps if step in ("LOAD_GLOBAL", "LOAD_NAME")}
            named = {k: v for k, v in function.__globals__.items() if k in read}
            named = _without_logs(named, source) | closure_of(function)
            named |= self._imports({value for step, value in steps if step == "IMPORT_NAME"})
            modules = [value for value in named.values() if isinstance(value, ModuleType)]
            named |= self._attributes(modules, {n for each in nested(code) for n in each.co_names})
            return (
                code.co_qualname,
                "as in its file" if source and source.holds(code) else self._digest_of(steps),
                self._digest_of_settings((function.__defaults__, function.__kwdefaults__)),
                self._digest_of(dict(sorted(named.items()))),
            )

    @contextmanager
    def _within(self, module: str) -> Iterator[Source | None]:
        outer, self._source = self._source, self._source_of(module)
        try:
            yield self._source
        finally:
            self._source = outer

    def _imports(self, names: set[str]) -> dict[str, ModuleType]:
        """Return the modules that a function will import, of the user's and of retta's."""
        found = {}
        for name in sorted(filter(None, names)):
            if self.is_users(name) or name.partition(".")[0] == "retta":
                with suppress(ImportError):
                    found[f"import {name}"] = import_module(name)
        return found

    def _attributes(self, modules: list[ModuleType], names: set[str]) -> dict[str, Any]:
        """Return what a function can reach as `module.name`, of the user's and of retta's."""
        found: dict[str, Any] = {}
        for module in modules:  # it grows, by the submodules that are named
            if module is retta:
                found |= {f"retta.{n}": getattr(retta, n) for n in names & {*retta.__all__, "kit"}}
            elif self.is_users(module.__name__):
                members = _without_logs(vars(module), self._source_of(module.__name__))
                for name in sorted(names & members.keys()):
                    found[f"{module.__name__}.{name}"] = member = members[name]
                    if isinstance(member, ModuleType) and member not in modules:
                        modules.append(member)
        return found

    def _meet(self, module: str | None) -> None:
        if module and (module.startswith("retta.") or self.is_users(module)):
            self.modules.add(module)


def is_users(package: str, named: str) -> bool:
    """Return whether a package is the user's. One that they have `named` is, even if installed."""
    if package == "__main__":
        return True
    if package in _NEVER_USERS or is_standard(package):
        return False
    return not is_installed(package) or (package == named and package not in _LIBRARIES)


def qualified_name(target: Any) -> str:
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__qualname__', '')}"


def attributes_of(instance: object) -> dict[str, Any]:
    """Return an object's attributes, those in slots included."""
    declared = [each.name for each in fields(instance)] if is_dataclass(instance) else []
    slots = (name for cls in type(instance).__mro__ for name in vars(cls).get("__slots__", ()))
    names = [*declared, *(name for name in slots if not name.startswith("__"))]
    values = {name: getattr(instance, name, MISSING) for name in names}
    return {name: value for name, value in values.items() if value is not MISSING} | _vars(instance)


def _module_of(function: FunctionType) -> str:
    """Return where its code was written. A decorator overwrites `__module__`."""
    return str(function.__globals__.get("__name__", "__main__"))


def _vars(value: object) -> dict[str, Any]:
    return dict(getattr(value, "__dict__", {}))


def closure_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


def _without_logs(values: Mapping[str, Any], source: Source | None) -> dict[str, Any]:
    """Leave out what a file makes empty. That is a log or a cache, which every run adds to."""
    logs = source.starts_empty if source else ()
    return {name: value for name, value in values.items() if name not in logs}


def _array_digest(array: Any) -> Any:
    if isinstance(array, Tensor):
        flat = array.detach().cpu().contiguous().flatten()
        content = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
    else:
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return str(array.dtype), list(array.shape), hashlib.sha256(content).hexdigest()
