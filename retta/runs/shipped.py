"""Whether the built-in methods, and the code that they rest on, are as they were shipped.

While they are, a method counts by its `version`, so an upgrade reruns only what it corrected.
`python -m retta.runs.shipped` declares the present source to be the shipped one.
"""

import json
import time
from collections.abc import Iterable
from pathlib import Path

import retta
from retta.runs.sources import Source, source_of, with_parents
from retta.system import IMPORTED_AT
from retta.system.files import write_json

DIGESTS = Path(__file__).with_suffix(".json")
_OF_METHODS = ("retta.methods", "retta.learner", "retta.score", "retta.kit")


def edits_under(name: str) -> dict[str, str]:
    """Return a digest of each edited module that a name such as `retta.Tent` rests on."""
    module = _home_of(name)
    if not set(with_parents(module)) & set(_OF_METHODS):
        return {}
    shipped = json.loads(DIGESTS.read_text())
    edits = {}
    for each, source in _with_imports([module]).items():
        if IMPORTED_AT < source.path.stat().st_mtime <= time.time():
            # This process may be running the file as it was before, so no other shares its cells.
            edits[each] = f"{source.digest} since {IMPORTED_AT}"
        elif source.digest != shipped.get(each):
            edits[each] = source.digest
    return edits


def present_digests() -> dict[str, str]:
    root = Path(retta.__file__).parent
    files = (path.relative_to(root.parent).with_suffix("") for path in root.rglob("*.py"))
    modules = (".".join(file.parts).removesuffix(".__init__") for file in files)
    found = _with_imports(name for name in modules if set(with_parents(name)) & set(_OF_METHODS))
    return {name: found[name].digest for name in sorted(found)}


def _with_imports(modules: Iterable[str]) -> dict[str, Source]:
    """Return the modules, and those of retta's that they import, directly or not."""
    found: dict[str, Source] = {}
    waiting, seen = list(modules), {"retta"}  # which only lists the exports
    while waiting:
        name = waiting.pop()
        if name not in seen and name.startswith("retta."):
            seen.add(name)
            if source := source_of(name):
                found[name] = source
                waiting += [*with_parents(name), *map(_home_of, source.imports)]
    return found


def _home_of(name: str) -> str:
    """Return the module of an export, such as `retta.Tent`. Any other name stays as it is."""
    package, _, export = name.partition(".")
    if package == "retta" and export in retta.__all__:
        return str(getattr(retta, export).__module__)
    return name


if __name__ == "__main__":
    write_json(DIGESTS, present_digests())
