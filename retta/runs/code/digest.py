"""Digests of the code and the files that an experiment rests on, beyond what was shipped.

They err toward running again. A user's modules count whole, by their syntax trees. Their objects
count by value as well, since a notebook has no file, and a file can change after its import.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from inspect import isclass, isroutine
from pathlib import Path
from types import FunctionType
from typing import Any

from torch import nn
from torch.utils.data import Dataset

from retta.data.samples import evenly_spaced
from retta.learner.capture.contents import closure_of
from retta.learner.capture.logs import Logs
from retta.methods.method import Method, traits_for
from retta.runs.code import shipped
from retta.runs.code.by_value import Walk, attributes_of, qualified_name
from retta.runs.code.sources import is_users, with_imports
from retta.system.hashing import digest

_MOST_BYTES = 2**28  # a larger file is a data set, which has digests of its own


@dataclass(frozen=True)
class Code:
    """What one object rests on, or several. It is false if that is nothing but what was shipped."""

    values: tuple[str, ...] = ()  # digests of what goes to another process as it is
    imported: Mapping[str, str] = field(default_factory=dict)  # and of what that process imports
    written_at: Mapping[Path, int] = field(default_factory=dict)  # of each file that it names
    methods: tuple[Any, ...] = ()  # the classes of methods, and the functions that they wrap

    def __bool__(self) -> bool:
        return bool(self.values or self.imported)

    def __or__(self, other: "Code") -> "Code":
        return Code(
            self.values + other.values,
            {**self.imported, **other.imported},
            {**self.written_at, **other.written_at},
            self.methods + other.methods,
        )

    @property
    def digest(self) -> str:
        return digest([self.values, self.imported])[:16]

    def changed_files(self) -> list[Path]:
        times = self.written_at.items()
        return [path for path, at in times if not path.exists() or path.stat().st_mtime_ns != at]


class CodeReader:
    """It reads each object and file once, so a command's own runs cannot change its digests."""

    def __init__(self) -> None:
        self._parts: dict[int, tuple[object, Code]] = {}
        self._edits_under = cache(shipped.edits_under)
        self._read = cache(_read)
        self._logs = Logs()

    @contextmanager
    def noting_logs(self) -> Iterator[None]:
        """Surround a command, so that what its runs add to a list or dict is taken for no edit."""
        try:
            yield
        finally:
            self._logs.note_additions()

    def code_of(self, part: Any) -> Code:
        """Search a part of an experiment for a user's objects, and for built-in methods.

        The plain values on the way there are settings, which have their own place in a key.
        """
        if id(part) not in self._parts:  # the part is kept, so that its id is not used again
            self._parts[id(part)] = part, Code()
            self._parts[id(part)] = part, self._search(part)
        return self._parts[id(part)][1]

    def by_value(self, value: object, package: str | None = None) -> Code:
        """Return all that an object rests on. Its package, or this one, counts as the user's."""
        walk = Walk(package or _package_of(value), self._logs)
        values = (walk.through(value),)
        dotted = (name for name in walk.names if "." in name)  # such as "losses.mine"
        sources = with_imports([*walk.modules, *dotted], walk.is_users)
        imported = walk.definitions | {f"{name}.py": s.digest for name, s in sources.items()}
        for module in walk.modules:
            imported |= self._edits_under(module) if module.startswith("retta.") else {}
        code = Code(values, imported, methods=tuple(walk.methods))
        # Where code writes files, a constant may as well name one of those.
        constants = [] if walk.may_write else filter(_may_be_input, walk.constants)
        return code | self.contents([*filter(os.path.isfile, walk.names), *constants])

    def contents(self, paths: Iterable[str]) -> Code:
        return _joined(self._read(Path(path).absolute()) for path in paths)

    def method_digests(self, code: Code) -> dict[str, str]:
        """Return a digest of each method's code, which is its version if it is as shipped."""
        bases = {base for method in code.methods for base in getattr(method, "__mro__", ())[1:]}
        digests = {}
        for method in (each for each in code.methods if each not in bases):
            alone = self.code_of(method)
            name = qualified_name(method) if _is_users(method) else f"retta.{method.__name__}"
            digests[name] = alone.digest if alone else f"v{method.version}"
        return digests

    def _search(self, part: Any) -> Code:
        if isinstance(part, partial):
            return self._call(part)
        if isinstance(part, Dataset):  # its items have digests of their own
            return self.code_of(type(part))
        # The user chose a module's layers, even if all are torch's.
        if isinstance(part, nn.Module) or _is_users(part):
            return self.by_value(part)
        if isclass(part):
            edits = Code(imported=self._edits_under(part.__module__))
            return replace(edits, methods=(part,)) if issubclass(part, Method) else edits
        if isinstance(part, FunctionType):
            edits = Code(imported=self._edits_under(part.__module__))
            return edits | self._search(closure_of(part))
        if isinstance(part, Mapping | list | tuple):
            return _joined(map(self.code_of, part.values() if isinstance(part, Mapping) else part))
        return self._search(attributes_of(part)) if _package_of(part) == "retta" else Code()

    def _call(self, call: partial[Any]) -> Code:
        keywords = dict(sorted(call.keywords.items()))
        traits = traits_for(call)
        for name in traits.neutral_arguments(keywords):
            keywords.pop(name, None)
        if traits.takes_fuse:
            keywords.pop("fuse", None)
        arguments = [*call.args, *keywords.values()]
        code, given = self.code_of(call.func), self._search(arguments)
        is_wrapping = bool(code.methods and given.values)
        if arguments and (_is_users(call.func) or is_wrapping):  # so the user's code reads them
            given |= self.by_value([call.func, call.args, keywords], _package_of(call.func))
        if is_wrapping:
            functions = (each for each in arguments if isroutine(each) and _is_users(each))
            given |= Code(methods=tuple(each for each in functions if "<" not in each.__qualname__))
        return code | given


def value_digest(value: object) -> str:
    """Return a digest of any object by value, with the modules and files that it rests on."""
    return CodeReader().by_value(value).digest


def _read(path: Path) -> Code:
    """Digest a file. A folder counts as data does: by names, sizes and a few hundred files."""
    files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    listing = [(str(file.relative_to(path)), file.stat().st_size) for file in files]
    sampled = [files[i] for i in evenly_spaced(len(files)) if os.access(files[i], os.R_OK)]
    written_at = {file: file.stat().st_mtime_ns for file in sampled}
    contents = []
    for file in sampled:
        with file.open("rb") as opened:
            contents.append(hashlib.file_digest(opened, "sha256").hexdigest())
    return Code((digest([listing, contents]),), written_at=written_at)


def _may_be_input(name: str) -> bool:
    is_data = os.path.isfile(name) and not name.endswith(".py")  # noqa: PTH113 (it may be any text)
    return is_data and 0 < Path(name).stat().st_size <= _MOST_BYTES


def _joined(codes: Iterable[Code]) -> Code:
    joined = Code()
    for code in codes:
        joined |= code
    return joined


def _package_of(value: Any) -> str:
    defined = value if isclass(value) or isroutine(value) else type(value)
    return str(getattr(defined, "__module__", "")).partition(".")[0]


def _is_users(value: object) -> bool:
    package = _package_of(value)
    return is_users(package, named=package)
