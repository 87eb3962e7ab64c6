"""Names for methods that say whatever sets them apart."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from retta.records import uses_rate
from retta.system.hashing import without_nulls

ORACLE = " (oracle)"  # after the title of a method whose settings were chosen on the test domains
_ORDER = (
    *("source", "norm", "memo", "tent", "filter", "eta", "eata", "sar", "deyo", "tea", "aea"),
    *("lame", "t3a", "foa", "cotta", "note", "rotta", "rdumb", "roid", "cmf", "spa", "zerosiam"),
    *("tpt", "tda", "zero", "retta"),
)


@dataclass(frozen=True, eq=False)
class Variant:
    """A method with one choice of its settings."""

    title: str
    settings: dict[str, Any]  # flat, with the rate and without titles
    identity: str
    rank: tuple[Any, ...]  # the papers' order: baselines, then ReTTA's ablations, then ReTTA


def variant_of(method: Mapping[str, Any], lr: float | None) -> Variant:
    method = without_nulls(method)
    settings = {"lr": lr if uses_rate(method) else None} | {
        key: value
        for key, value in flat(method).items()
        if key.replace("base.", "") != "title"
        and not (key.startswith("base.learner") and "learner" in method)  # said once is enough
    }
    names = (method.get("name"), base_of(method).get("name"))
    places = [_ORDER.index(name) if name in _ORDER else len(_ORDER) for name in names]
    terms = bool(method.get("ssm")) and bool(method.get("tcc")), bool(method.get("tcc"))
    numbers = [(key, value) for key, value in settings.items() if isinstance(value, int | float)]
    name = title(method)
    identity = json.dumps(settings, sort_keys=True)
    return Variant(name, settings, identity, (places, terms, len(name), name, numbers))


def base_of(method: Mapping[str, Any]) -> Mapping[str, Any]:
    """The method that this one builds on, or else itself."""
    return method["base"] if isinstance(method.get("base"), dict) else method


def title(method: Mapping[str, Any]) -> str:
    return _title(method) + ORACLE * bool(method.get("oracle"))


def _title(method: Mapping[str, Any]) -> str:
    name = str(method.get("title") or method.get("name") or method.get("_target_"))
    if "estimator" not in method or base_of(method) is method:
        return name + " + COME" * (method.get("entropy") == "come")
    base = title(method["base"])
    ssm, tcc = bool(method.get("ssm", True)), bool(method.get("tcc", True))
    usual = {"estimator": "ssm", "directions": "gaussian", "balance": "paper"}
    details = [str(method[k]) for k in usual if ssm and method.get(k, usual[k]) != usual[k]]
    details += ["faded"] * bool(ssm and method.get("fade_below"))
    if method.get("entropy_weight") == 0:
        terms = " + ".join(["SSM"] * ssm + ["TCC"] * tcc) or "Nothing"
        return f"{terms} alone ({', '.join([base, *details])})"
    if ssm and tcc:
        return f"{name} ({', '.join([base, *details])})"
    terms = " + SSM" * ssm + " + TCC" * tcc or " (ReTTA off)"
    return base + terms + f" ({', '.join(details)})" * bool(details)


def labels_of(variants: Iterable[Variant]) -> dict[Variant, str]:
    """Methods of one title are told apart by the settings in which they differ."""
    namesakes = defaultdict(list)
    for variant in sorted(variants, key=lambda each: (each.rank, each.identity)):
        namesakes[variant.title].append(variant)
    labels = {}
    for name, same in namesakes.items():
        keys = differing([variant.settings for variant in same])
        for each in same:
            labels[each] = " ".join([name, *(f"{key}={each.settings.get(key)}" for key in keys)])
    return labels


def differing(mappings: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return [key for key in keys if any(m.get(key) != mappings[0].get(key) for m in mappings)]


def flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for key, value in tree.items():
        is_branch = isinstance(value, dict)
        leaves |= flat(value, f"{prefix}{key}.") if is_branch else {f"{prefix}{key}": value}
    return leaves
