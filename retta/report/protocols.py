"""A protocol is all that must be equal for methods to be compared. It is kept as JSON text."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from retta.report.naming import differing, flat
from retta.system.hashing import without_nulls

_FLAGS = {
    "generated": "generated corruptions",
    "partial": "partial data",
    "held_out": "held-out corruptions",
    "held_out_domains": "held-out domains",
}
_ALWAYS_SAID = ("model", "data", *_FLAGS, "scenario", "severity", "samples", "batch")
# Details that go without saying once the names before them differ.
_FOLLOWS = {
    "weights": "model",
    "model.": "model",
    "data.": "data",
    "scenario.": "scenario",
    "stream": "scenario",
    "peak severity": "scenario",
}


def protocol_of(settings: Mapping[str, Any]) -> str:
    """From settings without the method, the domain and the seed, and with the data's flags."""
    rest = without_nulls(settings)
    model, data, scenario = (rest[part] for part in ("model", "data", "scenario"))
    model.pop("own_checkpoint", None)  # the weights tell, wherever they came from
    factory = re.sub(r"^retta\.models\.\w+\.from_", "", model.get("_target_", ""))
    protocol = {
        "data": data.pop("name"),
        "model": model.pop("name", factory.replace("text_hub", "text classifier")),
        "generated": rest.pop("generated"),
        "partial": rest.pop("partial"),
        "scenario": scenario.pop("name"),
        "severity": rest.pop("severity", None),
        "samples": rest.pop("samples", None),
        "batch": rest.pop("batch_size"),
        "precision": rest.pop("precision"),
        "stream": rest.pop("stream", None),
        "peak severity": rest.pop("peak_severity", None),
        "weights": model.pop("weights")[:8],
    }
    return json.dumps(protocol | dict(sorted(flat(rest).items())))


def amended(protocol: str, changes: Mapping[str, Any]) -> str:
    return json.dumps(json.loads(protocol) | changes)


def describe(texts: Iterable[str]) -> tuple[str, dict[str, str]]:
    """What the protocols share, in words, and for each what distinguishes it."""
    by_text = {text: json.loads(text) for text in dict.fromkeys(texts)}
    protocols = list(by_text.values())

    def matters(key: str) -> bool:
        owner = next((name for prefix, name in _FOLLOWS.items() if key.startswith(prefix)), "")
        by_owner = defaultdict(list)
        for protocol in protocols:
            by_owner[protocol.get(owner)].append(protocol.get(key))
        return any(value != values[0] for values in by_owner.values() for value in values)

    keys = [key for key in differing(protocols) if matters(key)]
    unusual = ["precision"] * (protocols[0]["precision"] != "fp32")
    shared = [key for key in (*_ALWAYS_SAID, *unusual) if key not in keys]
    return _in_words(protocols[0], shared), {t: _in_words(p, keys) for t, p in by_text.items()}


def _in_words(protocol: Mapping[str, Any], keys: Sequence[str]) -> str:
    def phrase(key: str, value: Any) -> str:
        if key in _FLAGS or value is None:
            return _FLAGS[key] if value else ""
        if key in ("model", "data", "scenario"):
            return str(value)
        return f"{value:,} samples" if key == "samples" else f"{key} {value}"

    return ", ".join(filter(None, (phrase(key, protocol.get(key)) for key in keys)))
