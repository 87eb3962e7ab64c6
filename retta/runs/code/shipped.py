"""Whether the built-in methods, and the code that they rest on, are as they were shipped.

While they are, a method counts by its `version`, so an upgrade reruns only what it corrected.
`python -m retta.runs.code.shipped` declares the present source to be the shipped one.
"""

import json
import time
from collections.abc import Iterable
from pathlib import Path

import retta
from retta.runs.code.sources import Source, with_imports
from retta.system import IMPORTED_AT
from retta.system.files import write_json

DIGESTS = Path(__file__).with_suffix(".json")
_OF_METHODS = ("retta.methods.", "retta.learner.", "retta.score.", "retta.kit")


def edits_under(module: str) -> dict[str, str]:
    """Return a digest of each edited module that a method's module rests on."""
    shipped, edits = json.loads(DIGESTS.read_text()), {}
    for name, source in _sources_under([module]).items():
        if IMPORTED_AT < source.path.stat().st_mtime <= time.time():
            # This process may be running the file as it was before, so no other shares its cells.
            edits[name] = f"{source.digest} since {IMPORTED_AT}"
        elif source.digest != shipped.get(name):
            edits[name] = source.digest
    return edits


def present_digests() -> dict[str, str]:
    root = Path(retta.__file__).parent
    files = (path.relative_to(root.parent).with_suffix("") for path in root.rglob("*.py"))
    found = _sources_under(".".join(file.parts).removesuffix(".__init__") for file in files)
    return {name: found[name].digest for name in sorted(found)}


def _sources_under(modules: Iterable[str]) -> dict[str, Source]:
    of_methods = (name for name in modules if name.startswith(_OF_METHODS))
    return with_imports(of_methods, lambda name: name.startswith("retta."))


if __name__ == "__main__":
    write_json(DIGESTS, present_digests())
