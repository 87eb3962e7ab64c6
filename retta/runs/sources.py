"""Python files as syntax trees, in which comments, docstrings and layout play no part."""

import ast
import dis
import hashlib
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType
from typing import Any

from retta.system.hashing import digest

_PYTHONS_FOLDERS = [Path(root, sys.platlibdir) for root in (sys.base_prefix, sys.base_exec_prefix)]
_CONTAINERS = ("list", "dict", "set", "Counter", "OrderedDict", "defaultdict", "deque")


@dataclass(frozen=True)
class Source:
    """A module's file, as it was when it was read."""

    module: str
    path: Path
    package: str  # that its relative imports start from
    content: bytes

    @cached_property
    def digest(self) -> str:
        if self._tree is None:
            return hashlib.sha256(self.content).hexdigest()[:16]
        return digest(_described(self._tree))[:16]

    @cached_property
    def imports(self) -> set[str]:
        """The dotted names that it imports anywhere, be they modules or names within modules."""
        names = set[str]()
        for node in ast.walk(self._tree) if self._tree else ():
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and (module := self._imported_by(node)):
                names |= {module, *(f"{module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "retta":
                names.add(f"retta.{node.attr}")  # which imports on first use
        return names

    @cached_property
    def starts_empty(self) -> set[str]:
        """The names that the module and its classes bind to an empty list, dict or the like."""
        body = self._tree.body if self._tree else []
        inner = [each for node in body if isinstance(node, ast.ClassDef) for each in node.body]
        names = set[str]()
        for node in (*body, *inner):
            if isinstance(node, ast.Assign | ast.AnnAssign) and _is_empty(node.value):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                names |= {target.id for target in targets if isinstance(target, ast.Name)}
        return names

    def holds(self, code: CodeType) -> bool:
        """Return whether a loaded function is as the file has it, and not as it once was."""
        namesakes = (each for each in self._codes if each.co_qualname == code.co_qualname)
        return any(e == code or repr(steps_of(e)) == repr(steps_of(code)) for e in namesakes)

    @cached_property
    def _tree(self) -> ast.Module | None:
        """None for a compiled module, or a file that is being written."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.content)
        except (SyntaxError, ValueError):
            return None

    @cached_property
    def _codes(self) -> list[CodeType]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return list(nested(compile(self.content, self.path, "exec", dont_inherit=True)))
        except (SyntaxError, ValueError):
            return []

    def _imported_by(self, node: ast.ImportFrom) -> str | None:
        try:
            return resolve_name("." * node.level + (node.module or ""), self.package)
        except ImportError:
            return None


def source_of(module: str) -> Source | None:
    """Read a module's file without importing it. Return None if it has none.

    The main script counts as having none, since much of it only says what to run.
    """
    spec = None if module == "__main__" else spec_of(module)
    if spec is None or spec.origin is None or not spec.has_location:
        return None
    try:
        content = Path(spec.origin).read_bytes()
    except OSError:
        return None
    return _source(module, Path(spec.origin), spec.parent or "", content)


_source = lru_cache(1024)(Source)  # so that an unchanged file is parsed once


def spec_of(module: str) -> ModuleSpec | None:
    """Find a module without importing it or its parents."""
    if module in sys.modules:
        return getattr(sys.modules[module], "__spec__", None)
    parent = module.rpartition(".")[0]
    if not parent:
        return find_spec(module) if module else None
    outer = spec_of(parent)
    if outer is None or not outer.submodule_search_locations:
        return None
    try:
        return PathFinder.find_spec(module, list(outer.submodule_search_locations))
    except KeyError:  # a folder with no __init__.py looks for its parent among the imported
        name = module.rpartition(".")[2]
        spec = ModuleSpec(module, None)
        spec.submodule_search_locations = [f"{p}/{name}" for p in outer.submodule_search_locations]
        return spec


def is_standard(package: str) -> bool:
    """Return whether a package is Python's own, and not a user's file of the same name."""
    if package not in sys.stdlib_module_names:
        return False
    place = _place_of(package)
    return place is None or any(map(place.is_relative_to, _PYTHONS_FOLDERS))


def is_installed(package: str) -> bool:
    place = _place_of(package)
    return place is not None and bool({"site-packages", "dist-packages"} & set(place.parts))


def with_parents(name: str) -> list[str]:
    """Return ["a", "a.b"] for "a.b", since importing a module runs its packages too."""
    parts = name.split(".")
    return [".".join(parts[: end + 1]) for end in range(len(parts))]


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def steps_of(code: CodeType) -> list[tuple[str, Any]]:
    """Return a function's instructions without their lines, for code that no file holds."""
    steps: list[tuple[str, Any]] = []
    for each in nested(code):
        steps.append(("FRAME", (each.co_varnames, each.co_exceptiontable)))
        for step in dis.get_instructions(each):
            value = each.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            steps.append((step.opname, None if isinstance(value, CodeType) else value))
    return steps


def _place_of(package: str) -> Path | None:
    if (spec := spec_of(package)) is None:
        return None
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return next((Path(place) for place in places if place), None)


def _described(node: Any) -> Any:
    """Return a tree as JSON. It leaves out empty fields, which each Python has more of."""
    if isinstance(node, list):
        return [_described(item) for item in node if not _is_mere_text(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # one Python ends a format with an empty text
        return ["f", _described([part for part in node.values if getattr(part, "value", 0) != ""])]
    if isinstance(node, ast.AST):
        fields = {name: _described(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {name: value for name, value in fields.items() if value}]
    return node


def _is_mere_text(node: Any) -> bool:
    """Return whether a node is a docstring, or another string that stands alone."""
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant and isinstance(node.value.value, str)


def _is_empty(node: ast.expr | None) -> bool:
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func).rpartition(".")[2]
        return name in _CONTAINERS and (name == "defaultdict" or not (node.args or node.keywords))
    return node is not None and ast.unparse(node) in ("[]", "{}")
