"""All that is known of the records, ledgers and checkpoints that older releases wrote.

Format 1 stored nothing that a method declared, so this is the one place that names methods.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from retta.errors import InputError
from retta.records.key import (
    OF_ONE_CELL,
    measure_digest,
    settings_digest,
    without_measuring,
)
from retta.records.record import CLEAN_ACCURACY, FORMAT, Record, Traits
from retta.system.hashing import digest, without_nulls

_ORDER = (
    *("source", "norm", "memo", "tent", "filter", "eta", "eata", "sar", "deyo", "tea", "aea"),
    *("lame", "t3a", "foa", "cotta", "note", "rotta", "rdumb", "roid", "cmf", "spa", "zerosiam"),
    *("tpt", "tda", "zero", "retta"),
)
_RANKS = {name: 10 * place for place, name in enumerate(_ORDER)}
_WITHOUT_RATE = {f"retta.{n}" for n in ("Source", "Norm", "LAME", "T3A", "FOA", "TDA", "ZERO")}
_NOTES = dict.fromkeys(
    ("tea", "aea"), ("TEA and AEA publish no settings for ImageNet; these are ours.",)
)
_OF_NO_RESULT = ("output", "ledger", "tuned", "launcher", "hydra", "logger")
_COSINES = ("entropy_cosine", "ssm_cosine", "ssm_length_ratio", "balanced_lambda")
_DETECTION = [name + kind for name in ("auroc", "fpr95", "oscr") for kind in ("", "_entropy")]
_METRIC_STATES = {
    "accuracy": ("seen", "labelled", "finite", "top1", "top5"),
    "calibration": ("labelled", "confidence_excess", "in_bin", "correct_in_bin"),
    "collapse": ("seen", "all_predictions", "all_labels", "late_predictions", "late_labels"),
    "logits": ("finite", "sorted_logits", "plane"),
    "hash": ("digest",),
}

T = TypeVar("T")


def upgrade(stored: Mapping[str, Any], path: str | Path) -> Mapping[str, Any]:
    """Return a stored record, from a folder or a ledger at `path`, in today's format."""
    require_known_format(stored["format"], path)
    if stored["format"] == FORMAT:
        return stored
    settings, counts = stored["settings"], stored["counts"]
    origin = stored.get("origin", {})
    adapted = stored.get("adapted_tensors", len(stored.get("adapted", ())))
    return {
        "domain": stored.get("corruption"),
        **stored,
        "settings": without_measuring(settings),
        "hashes": _hashes(stored),
        "traits": _traits(settings["method"], "clean_contents" in stored["hashes"])._asdict(),
        "measures": _measures(stored),
        # The first release flagged any narrow predictions, and Source adapts nothing.
        "collapsed": stored["collapsed"] and stored["method"] != "source",
        "updates_due": _updates_due(stored) if adapted else 0,
        "online": bool(adapted) and not counts.get("episodes"),
        "adapted_tensors": adapted,
        "peak_is_shared": " thread" in stored["hardware"],  # as it described a CPU
        "overrides": _deciding(stored.get("overrides", ())),
        "origin": {**origin, "words": _deciding(origin.get("words", ()))},
        "method_code": _method_code(stored),
    }


def require_known_format(version: int, path: str | Path) -> None:
    if version > FORMAT:
        raise InputError(
            f"{path} is in format {version}, and this release reads up to {FORMAT}. Upgrade retta."
        )


def may_mix_streams(stream: Sequence[Record], kept_with: Iterable[Record]) -> bool:
    """Return whether some records of one stream may have been written by another.

    Format 1 kept no history, so streams that differed only in a repeated domain, or in another
    domain's data, wrote to the same cells. They leave a visit too many, or one cell twice, among
    the records that they are `kept_with` in their folder or ledger.
    """
    if not any(record.hashes.get("history", "") is None for record in stream):
        return False
    first = stream[0]
    alike = [
        record
        for record in kept_with
        if (record.method, record.seed) == (first.method, first.seed)
        and record.settings.get("stream") == first.settings["stream"]
        and _job_digest(record) == _job_digest(first)
    ]
    cells = {(each.domain, each.severity, each.after, each.visit) for each in alike}
    versions = {(e.domain, e.severity, e.after, e.visit, e.key.name) for e in alike}
    rounds = max(record.visit for record in stream)
    return len(versions) > len(cells) or any(each.visit > rounds for each in alike)


def is_older_stamp_of(
    stamp: Mapping[str, str],
    cells: Sequence[Record],
    measuring: Mapping[str, Any],
    probed: str | None,
) -> bool:
    """Return whether a checkpoint of format 1 is of the episode that will leave these records.

    Its stamp also covered the settings for `measuring`, and the digest of the `probed` inputs.
    """
    if cells[0].hashes["source"] or measuring.get("metrics"):  # its digest of code missed edits
        return False
    settings = [{**cell.settings, **measuring} for cell in cells]
    if "work" not in stamp:  # the first release
        files = [cell.hashes["files"] for cell in cells]
        titled = map(without_nulls, settings)
        return stamp["identity"] == digest(list(zip(titled, files, strict=True)))
    hashes = [without_nulls({**c.key.hashes, "history": None, "probed": probed}) for c in cells]
    digests = [settings_digest(each, cells[0].traits.uses_lr) for each in settings]
    return stamp["work"] == digest(list(zip(digests, hashes, strict=True)))


def upgrade_checkpoint(
    facts: Mapping[str, Any], state: Mapping[str, T]
) -> tuple[dict[str, Any], dict[str, T]]:
    """Return a checkpoint of format 1 as today's.

    Its metrics shared their names, and its peak of memory may be the whole process's.
    """
    upgraded = dict(state)
    for key, value in state.items():
        part, _, rest = key.partition("/")
        cell, _, name = rest.partition("/")
        for metric, names in _METRIC_STATES.items():
            if part == "scores" and name in names:
                upgraded[f"scores/{cell}/{metric}/{name}"] = value
    return {**facts, "peak_memory": 0}, upgraded


def _traits(method: Mapping[str, Any], has_clean_inputs: bool) -> Traits:
    chain = _chain(method)
    ranked = takewhile(_RANKS.__contains__, (node.get("name", "") for node in chain))
    return Traits(
        title=_title(method),
        rank=[_RANKS[name] for name in ranked],
        uses_lr=method.get("_target_") not in _WITHOUT_RATE,
        uses_source=has_clean_inputs or bool(chain[-1].get("fisher_samples")),
        notes=_NOTES.get(method.get("name", ""), ()),
    )


def _deciding(overrides: Iterable[str]) -> list[str]:
    """Leave out the words that only said where to run."""
    return [
        word
        for word in overrides
        if word.lstrip("+").partition("=")[0].partition(".")[0] not in _OF_NO_RESULT
    ]


def _job_digest(record: Record) -> str:
    shared = {key: value for key, value in record.settings.items() if key not in OF_ONE_CELL}
    return settings_digest(shared, record.traits.uses_lr)


def _hashes(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Mark the hashes that it did not take. One of a user's code equals none of today's."""
    hashes = dict(stored["hashes"])
    hashes.pop("probed", None)
    hashes["source"] = {k: v for k, v in hashes.get("source", {}).items() if k != "metrics"}
    if "contents" not in hashes:  # the first release
        hashes |= {"contents": None, "clean_contents": None}
    if stored["settings"].get("stream"):
        hashes["history"] = None
    return hashes


def _measures(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return its measures. Each of a user's metrics gets the results of them all."""
    settings, results = stored["settings"], stored.get("metrics", {})
    measures = {}

    def add(name: str, digest: str, names: Sequence[str]) -> None:
        given = [each for each in names if each in results]
        measures[name] = {"digest": digest, "results": given, "setting": settings.get(name)}

    if probe := settings.get("probe"):
        add("probe", measure_digest(probe, stored["hashes"].get("probed")), [CLEAN_ACCURACY])
    if every := settings.get("cosines"):
        add("cosines", measure_digest(every), _COSINES)
    if settings["scenario"].get("outliers"):
        add("metrics.open_set", measure_digest(None), _DETECTION)
    taken = {name for measure in measures.values() for name in measure["results"]}
    for name, metric in (settings.get("metrics") or {}).items():
        add(f"metrics.{name}", measure_digest(metric), sorted(results.keys() - taken))
    return measures


def _updates_due(stored: Mapping[str, Any]) -> int:
    """Return how many updates were due: MEMO's episodes, those counted as due, or the steps."""
    counts, settings = stored["counts"], stored["settings"]
    is_gathering = stored["method"] == "roid" and settings["batch_size"] == 1
    window = settings["method"].get("window", 1) if is_gathering else 1
    return int(counts.get("episodes") or counts.get("due") or max(counts["steps"] // window, 1))


def _method_code(stored: Mapping[str, Any]) -> dict[str, str]:
    users = stored["hashes"].get("source", {}).get("method", "unknown")
    return {
        target: f"v{node.get('corrections', 0)}" if target.startswith("retta.") else users
        for node in _chain(stored["settings"]["method"])
        if (target := node.get("_target_"))
    }


def _chain(method: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return a method's node, and then those of its bases."""
    return [method, *_chain(method["base"])] if isinstance(method.get("base"), dict) else [method]


def _title(method: Mapping[str, Any]) -> str:
    name = str(method.get("title") or method.get("name") or method.get("_target_"))
    if "estimator" not in method or not isinstance(method.get("base"), dict):
        return f"{name} + COME" if method.get("entropy") == "come" else name
    base = _title(method["base"])
    terms = [term.upper() for term in ("ssm", "tcc") if method.get(term, True)]
    details = []
    if "SSM" in terms:
        usual = {"estimator": "ssm", "directions": "gaussian", "balance": "paper"}
        details = [str(method[k]) for k in usual if method.get(k, usual[k]) != usual[k]]
        if method.get("fade_below"):
            details.append("faded")
    if method.get("entropy_weight") == 0:
        return f"{' + '.join(terms) or 'Nothing'} alone ({', '.join([base, *details])})"
    if len(terms) == 2:
        return f"{name} ({', '.join([base, *details])})"
    title = " + ".join([base, *terms]) if terms else f"{base} (ReTTA off)"
    return f"{title} ({', '.join(details)})" if details else title
