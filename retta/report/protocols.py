"""A protocol is all that must be equal for methods to be compared.

Each of its facts is a column of the frame, and `protocol` numbers their combinations.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from retta.report.naming import columns_under, differing, flat, rows_of, sorting_numbers, varying

FACT = "protocol."  # before a fact's name, it names its column

Phrases = Sequence[str]

_FLAGS = {
    "generated": "generated corruptions",
    "partial": "partial data",
    "held_out": "held-out corruptions",
    "held_out_domains": "held-out domains",
}
_ALWAYS_SAID = ("model", "data", *_FLAGS, "scenario", "severity", "samples", "batch")
# Details that go without saying once the names before them differ.
_FOLLOWS = {"model": ("weights", "model."), "data": ("data.",)}
_FOLLOWS["scenario"] = ("scenario.", "stream", "peak severity")


def facts_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a protocol's columns, from settings without the method, the domain and the seed."""
    rest = flat(settings)
    rest.pop("model.own_checkpoint", None)  # the weights tell, wherever they came from
    factory = re.sub(r"^retta\.models\.\w+\.from_", "", rest.get("model._target_", ""))
    facts = {
        "data": rest.pop("data.name"),
        "model": rest.pop("model.name", factory.replace("text_hub", "text classifier")),
        **dict.fromkeys(("generated", "partial")),  # these and the severity come from each record
        "scenario": rest.pop("scenario.name"),
        "severity": None,
        "samples": rest.pop("samples", None),
        "batch": rest.pop("batch_size"),
        "precision": rest.pop("precision"),
        "stream": rest.pop("stream", None),
        "peak severity": rest.pop("peak_severity", None),
        "weights": rest.pop("model.weights")[:8],
    }
    return {FACT + name: value for name, value in (facts | dict(sorted(rest.items()))).items()}


def regrouped(frame: pd.DataFrame, **facts: Any) -> pd.DataFrame:
    """Number the protocols anew, after setting these facts. None makes a fact count for nothing."""
    frame = frame.assign(**{FACT + name: values for name, values in facts.items()})
    keys = [sorting_numbers(frame[FACT + name]) for name in varying(FACT, frame)]
    return frame.assign(protocol=frame.groupby(keys).ngroup() if keys else 0)


def pooled(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the cells for whatever pools the domains: held-out ones get protocols of their own."""
    frame = frame[~frame["is_clean_pass"]]
    is_held_out, is_natural = frame["is_held_out"], frame["dataset"] != ""
    facts = {"held_out": is_held_out & ~is_natural, "held_out_domains": is_held_out & is_natural}
    return regrouped(frame, **facts) if is_held_out.any() else frame


def describe(frame: pd.DataFrame) -> tuple[str, dict[int, Phrases]]:
    """Return what the protocols share, in words, and for each what distinguishes it."""
    firsts = frame.drop_duplicates("protocol").set_index("protocol").sort_index()
    by_number = rows_of(columns_under(FACT, firsts))
    protocols = list(by_number.values())

    def matters(key: str) -> bool:
        owner = next((name for name, starts in _FOLLOWS.items() if key.startswith(starts)), "")
        pairs = {(protocol.get(owner), protocol[key]) for protocol in protocols}
        return len(pairs) > len({name for name, _ in pairs})

    keys = [key for key in differing(protocols) if matters(key)]
    shared = [key for key in _ALWAYS_SAID if key not in keys]
    if "precision" not in keys and protocols[0]["precision"] != "fp32":
        shared.append("precision")
    phrases = {number: _phrases(protocol, keys) for number, protocol in by_number.items()}
    return caption(_phrases(protocols[0], shared)), phrases


def caption(phrases: Sequence[str]) -> str:
    return ", ".join(filter(None, phrases))


def _phrases(protocol: Mapping[str, Any], keys: Sequence[str]) -> Phrases:
    def phrase(key: str, value: Any) -> str:
        if key in _FLAGS or value is None or value == "":
            return _FLAGS[key] if value else ""
        if key in ("model", "data", "scenario"):
            return str(value)
        if key == "samples":
            return f"{value:,} samples"
        return f"{key} {list(value) if isinstance(value, tuple) else value}"

    return tuple(filter(None, (phrase(key, protocol.get(key)) for key in keys)))
