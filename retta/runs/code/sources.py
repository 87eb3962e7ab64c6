"""Python files as syntax trees, in which comments, docstrings and layout play no part."""

import ast
import pkgutil
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any, NamedTuple

import retta
from retta.system.hashing import digest

_NEVER_USERS = ("retta", "torch", "numpy")  # wherever they lie
_LIBRARIES = ("torchvision", "timm", "transformers", "open_clip", "datasets")  # unless copied
_PYTHONS_FOLDERS = [Path(root, sys.platlibdir) for root in (sys.base_prefix, sys.base_exec_prefix)]


class Source(NamedTuple):
    path: Path
    digest: str
    imports: set[str]  # dotted names, of modules or of things within them


def source_of(module: str) -> Source | None:
    """Read a module's file without importing it, or return None if it has none.

    The main script counts as having none, since much of it only says what to run.
    """
    package, *inner = module.split(".")
    for place in _places_of(package) if package != "__main__" else ():
        stem = place.joinpath(*inner)
        for path in (stem, stem / "__init__.py", Path(f"{stem}.py")):
            if path.is_file():
                is_package = path.name == "__init__.py"
                parent = module if is_package else module.rpartition(".")[0]
                return parsed(path.read_bytes(), path, parent)
    return None


def with_imports(modules: Iterable[str], follows: Callable[[str], bool]) -> dict[str, Source]:
    """Return the sources of modules and of all that they import, as far as `follows` allows."""
    found: dict[str, Source] = {}
    waiting, seen = list(modules), set[str]()
    while waiting:
        name = _home_of(waiting.pop())
        if name and name not in seen and follows(name):
            seen.add(name)
            waiting.append(name.rpartition(".")[0])  # importing a module runs its package too
            if source := source_of(name):
                found[name] = source
                waiting += source.imports
    return found


def modules_starting_with(text: str) -> list[str]:
    """Return the modules that a text such as "losses" or "losses.by_" may name, or begin to."""
    package, *inner = text.lstrip(".").split(".")
    found = [package] if _places_of(package) else []
    for depth in range(len(inner) + 1):
        folders = [str(place.joinpath(*inner[:depth])) for place in _places_of(package)]
        parent = ".".join([package, *inner[:depth]])
        found += [f"{parent}.{module.name}" for module in pkgutil.iter_modules(folders)]
    return found


def is_users(module: str, named: str) -> bool:
    """Return whether a module is the user's. A package that they `named` is, even if installed."""
    package = str(module).partition(".")[0]
    if package == "__main__":
        return True
    if package in _NEVER_USERS:
        return False
    places = _places_of(package)
    if package in sys.stdlib_module_names:  # unless a file of theirs has the same name
        return any(not any(map(place.is_relative_to, _PYTHONS_FOLDERS)) for place in places)
    is_installed = any({"site-packages", "dist-packages"} & set(place.parts) for place in places)
    return not is_installed or (package == named and package not in _LIBRARIES)


@lru_cache(1024)
def parsed(content: bytes, path: Path, package: str) -> Source:
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError):  # it is compiled, or half written
        return Source(path, digest(content.hex())[:16], set())
    imports = set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                imports |= {f"{module}.{alias.name}" for alias in node.names}
    return Source(path, digest(_described(tree))[:16], imports)


def _home_of(name: str) -> str:
    """Return the module of an export, such as `retta.Tent`. Any other name stays as it is."""
    package, _, export = name.partition(".")
    is_export = package == "retta" and export in retta.__all__
    return str(getattr(retta, export).__module__) if is_export else name


def _places_of(package: str) -> list[Path]:
    """Return a package's folders, or a lone module's file."""
    if package in sys.modules:
        spec = getattr(sys.modules[package], "__spec__", None)
    else:
        spec = find_spec(package) if package.isidentifier() else None
    if spec and spec.submodule_search_locations:
        return list(map(Path, spec.submodule_search_locations))
    return [Path(spec.origin)] if spec and spec.origin and spec.has_location else []


def _described(node: Any) -> Any:
    """Return a tree as JSON, in a form that every version of Python agrees on."""
    if isinstance(node, list):
        return [_described(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["f", _described([part for part in node.values if getattr(part, "value", 0) != ""])]
    if isinstance(node, ast.AST):
        fields = {name: _described(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {name: value for name, value in fields.items() if value}]
    return node


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
