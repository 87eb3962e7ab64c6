"""Digests of the code and the files that an experiment rests on, beyond what was shipped.

They err toward running again. A user's modules count whole, by their syntax trees. Their objects
count by value as well, since a notebook has no file, and a file can change after its import.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from inspect import isclass, isroutine
from pathlib import Path
from types import FunctionType
from typing import Any

from torch import nn
from torch.utils.data import Dataset

from retta.methods.method import Method
from retta.runs import shipped
from retta.runs.by_value import Walk, attributes_of, closure_of, is_users, qualified_name
from retta.runs.named_files import Reading, paths_in
from retta.runs.sources import source_of, with_parents
from retta.system.hashing import digest


@dataclass(frozen=True)
class Code:
    """What one object rests on, or several. It is false if that is nothing but what was shipped."""

    values: tuple[str, ...] = ()  # digests of what goes to another process by value
    imported: Mapping[str, str] = field(default_factory=dict)  # and of what that process imports
    files: Mapping[Path, Reading] = field(default_factory=dict)
    # No digest covers these two.
    folders: tuple[Path, ...] = ()  # that the arguments of a user's callable name
    methods: tuple[Any, ...] = ()  # the classes of methods, and the functions that they are given

    def __bool__(self) -> bool:
        return bool(self.values or self.imported or self.files)

    def __or__(self, other: "Code") -> "Code":
        return Code(
            self.values + other.values,
            {**self.imported, **other.imported},
            {**self.files, **other.files},
            self.folders + other.folders,
            self.methods + other.methods,
        )

    @property
    def digest(self) -> str:
        contents = [reading.contents for reading in self.files.values()]
        return digest([self.values, self.imported, contents])[:16]

    def changed_files(self) -> list[Path]:
        return [path for path, reading in self.files.items() if not reading.holds_for(path)]


class CodeReader:
    """It reads each object and file once, so a command's own runs cannot change its digests."""

    def __init__(self) -> None:
        self._parts: dict[int, tuple[object, Code]] = {}
        self._source_of = cache(source_of)
        self._edits_under = cache(shipped.edits_under)
        self._read = cache(Reading.of)

    def code_of(self, part: Any) -> Code:
        """Search a part of an experiment for a user's objects, and for built-in methods.

        The plain values on the way there are settings, which have their own place in a key.
        """
        if part is None or isinstance(part, str | int | float | Path):
            return Code()
        if id(part) not in self._parts:  # the part is kept, so that its id is not used again
            self._parts[id(part)] = part, Code()
            self._parts[id(part)] = part, self._search(part)
        return self._parts[id(part)][1]

    def with_folders(self, code: Code, output: Path) -> Code:
        """Count the folders that its arguments name too, but none that holds the output."""
        inputs = (path for path in code.folders if not output.resolve().is_relative_to(path))
        return code | self._with_files(inputs)

    def files_named_by(self, settings: object) -> Code:
        return self._with_files(paths_in(settings))

    def method_digests(self, code: Code) -> dict[str, str]:
        """Return a digest of each method's code, which is its version if it is as shipped."""
        bases = {base for method in code.methods for base in getattr(method, "__mro__", ())[1:]}
        digests = {}
        for method in (each for each in code.methods if each not in bases):
            alone = replace(self.code_of(method), files={})
            name = qualified_name(method) if _is_users(method) else f"retta.{method.__name__}"
            digests[name] = alone.digest if alone else f"v{method.version}"
        return digests

    def by_value(self, value: object, package: str | None = None) -> Code:
        """Return all that an object rests on. Its package, or this one, counts as the user's."""
        walk = Walk(package or _package_of(value))
        values = (walk.through(value),)
        imported = walk.imported | self._trees(walk)
        return Code(values, imported, methods=tuple(walk.methods)) | self._with_files(walk.files)

    def _search(self, part: Any) -> Code:
        if isinstance(part, partial):
            return self._call(part)
        if isinstance(part, Dataset):  # its items have digests of their own
            return self.code_of(type(part))
        # The user chose a module's layers, even if all are torch's.
        if isinstance(part, nn.Module) or _is_users(part):
            return self.by_value(part)
        if isclass(part) and issubclass(part, Method):
            return Code(imported=self._edits_under(part.__module__), methods=(part,))
        if isinstance(part, Mapping | list | tuple):
            return self._all(part.values() if isinstance(part, Mapping) else part)
        if isinstance(part, FunctionType):
            edits = Code(imported=self._edits_under(part.__module__))
            return edits | self._all(closure_of(part).values())
        if _package_of(part) == "retta" and not isclass(part):
            return self.code_of(type(part)) | self._all(attributes_of(part).values())
        return Code()

    def _call(self, call: partial[Any]) -> Code:
        code = self.code_of(call.func)
        keywords = dict(sorted(call.keywords.items()))
        keywords.pop("fuse", None)  # compiling changes no result
        arguments = [*call.args, *keywords.values()]
        given = self._all(arguments)
        if arguments and (_is_users(call.func) or (code.methods and given.values)):
            # The user's code reads them. A place counts by what it holds, so that it can move.
            values = {k: None if isinstance(v, Path) else v for k, v in keywords.items()}
            given |= self.by_value([call.args, values], _package_of(call.func))
            given |= self.files_named_by(arguments)
            given |= Code(folders=tuple(p.resolve() for p in paths_in(arguments, os.path.isdir)))
        if code.methods:  # such as a wrapped one, whose work another function does
            named = (each for each in arguments if isroutine(each) and _is_users(each))
            given |= Code(methods=tuple(each for each in named if "<" not in each.__qualname__))
        return code | given

    def _all(self, parts: Iterable[Any]) -> Code:
        code = Code()
        for part in parts:
            code |= self.code_of(part)
        return code

    def _with_files(self, paths: Iterable[Path]) -> Code:
        return Code(files={path: self._read(path) for path in paths})

    def _trees(self, walk: Walk) -> dict[str, str]:
        """Return a digest of each module that a walk met, and of those that they import."""
        trees: dict[str, str] = {}
        waiting, seen = list(walk.modules), set[str]()
        while waiting:
            if (name := waiting.pop()) in seen:
                continue
            seen.add(name)
            if name.startswith("retta."):
                trees |= self._edits_under(name)
            elif walk.is_users(name):
                waiting += with_parents(name)
                if source := self._source_of(name):
                    trees[f"module {name}"] = source.digest
                    waiting += source.imports
        return trees


def value_digest(value: object) -> str:
    """Return a digest of any object by value, with the modules and files that it rests on."""
    return CodeReader().by_value(value).digest


def _package_of(value: Any) -> str:
    defined = value if isclass(value) or isroutine(value) else type(value)
    return str(getattr(defined, "__module__", "")).partition(".")[0]


def _is_users(value: object) -> bool:
    package = _package_of(value)
    return is_users(package, named=package)
