"""Names for methods and protocols that say whatever sets them apart."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from retta.hashing import without_nulls
from retta.records import Record

_ORDER = (
    *("source", "norm", "memo", "tent", "filter", "eta", "eata", "sar", "deyo", "tea", "aea"),
    *("lame", "cotta", "rdumb", "roid", "spa", "zerosiam", "retta"),
)
_ALWAYS_SAID = ("model", "data", "generated", "partial", "scenario", "severity", "samples", "batch")
_FLAGS = {"generated": "generated corruptions", "partial": "partial data"}
# Details that go without saying once the names before them differ.
_FOLLOWS = {
    "weights": "model",
    "model.": "model",
    "data.": "data",
    "scenario.": "scenario",
    "stream": "scenario",
    "peak severity": "scenario",
}


def title(method: Mapping[str, Any]) -> str:
    name = str(method.get("title", method["name"]))
    if "estimator" not in method or "base" not in method:
        return name + " + COME" * (method.get("entropy") == "come")
    base = title(method["base"])
    ssm, tcc = method.get("ssm", True), method.get("tcc", True)
    usual = {"estimator": "ssm", "directions": "gaussian", "balance": "paper"}
    details = [str(method[k]) for k in usual if ssm and method.get(k, usual[k]) != usual[k]]
    details += ["faded"] * bool(ssm and method.get("fade_below"))
    if ssm and tcc:
        return f"{name} ({', '.join([base, *details])})"
    terms = " + SSM" * ssm + " + TCC" * tcc or " (ReTTA off)"
    return base + terms + f" ({', '.join(details)})" * bool(details)


def rank(record: Record) -> tuple[Any, ...]:
    """The papers' order: baselines, then ReTTA's ablations, then ReTTA."""
    method = record["settings"]["method"]
    names = (method["name"], method.get("base", method)["name"])
    places = [_ORDER.index(name) if name in _ORDER else len(_ORDER) for name in names]
    terms = bool(method.get("ssm")) and bool(method.get("tcc")), bool(method.get("tcc"))
    numbers = [(k, v) for k, v in _method_settings(record).items() if isinstance(v, int | float)]
    return places, terms, len(title(method)), title(method), numbers


def by_label(records: Sequence[Record]) -> dict[str, list[Record]]:
    """Methods of one title are told apart by the settings in which they differ."""
    namesakes = defaultdict(list)
    for record in records:
        namesakes[title(record["settings"]["method"])].append(record)
    rows = defaultdict(list)
    for name, same in namesakes.items():
        settings = [_method_settings(record) for record in same]
        differing = _differing(settings)
        for record, own in zip(same, settings, strict=True):
            rows[" ".join([name, *(f"{key}={own.get(key)}" for key in differing)])].append(record)
    return dict(rows)


def protocol_of(record: Record) -> dict[str, Any]:
    """Everything but the method, the corruption and the seed."""
    settings = without_nulls(record["settings"])
    model, data, scenario = (settings[part] for part in ("model", "data", "scenario"))
    factory = model["_target_"].removeprefix("retta.models.factories.from_")
    return {
        "data": data.pop("name"),
        "model": model.pop("name", factory.replace("text_hub", "text classifier")),
        "generated": record["generated"],
        "partial": record["partial"],
        "scenario": scenario.pop("name"),
        "severity": record["severity"],
        "samples": record["stream_length"],
        "batch": settings["batch_size"],
        "precision": settings["precision"],
        "stream": settings.get("stream"),
        "peak severity": settings.get("peak_severity"),
        "weights": model.pop("weights")[:8],
        **dict(sorted(_flat({"model": model, "data": data, "scenario": scenario}).items())),
    }


def describe(protocols: Sequence[Mapping[str, Any]]) -> tuple[str, list[str]]:
    """What the protocols share, and for each what distinguishes it."""

    def matters(key: str) -> bool:
        owner = next((name for prefix, name in _FOLLOWS.items() if key.startswith(prefix)), None)
        by_owner = defaultdict(list)
        for protocol in protocols:
            by_owner[protocol.get(owner or "")].append(protocol)
        return any(key in _differing(alike) for alike in by_owner.values())

    differing = [key for key in _differing(protocols) if matters(key)]
    unusual = ["precision"] * (protocols[0]["precision"] != "fp32")
    shared = [key for key in (*_ALWAYS_SAID, *unusual) if key not in differing]
    return _in_words(protocols[0], shared), [_in_words(each, differing) for each in protocols]


def _in_words(protocol: Mapping[str, Any], keys: Sequence[str]) -> str:
    def phrase(key: str, value: Any) -> str:
        if key in _FLAGS or value is None:
            return _FLAGS[key] if value else ""
        if key in ("model", "data", "scenario"):
            return str(value)
        return f"{value:,} samples" if key == "samples" else f"{key} {value}"

    return ", ".join(filter(None, (phrase(key, protocol.get(key)) for key in keys)))


def _method_settings(record: Record) -> dict[str, Any]:
    settings = _flat(without_nulls(record["settings"]["method"]))
    own = {key: value for key, value in settings.items() if not key.startswith("base.learner")}
    return {"lr": record["settings"]["lr"]} | own


def _differing(mappings: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return [key for key in keys if any(m.get(key) != mappings[0].get(key) for m in mappings)]


def _flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        is_branch = isinstance(value, dict)
        flat |= _flat(value, f"{prefix}{key}.") if is_branch else {f"{prefix}{key}": value}
    return flat
