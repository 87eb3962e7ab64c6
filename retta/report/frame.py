"""The frame: a row for each cell, with plain values, from which every table and figure is made.

Beside what was measured, it has a column for each setting (`settings.KEY`), each fact of the
protocol (`protocol.NAME`), each metric (`metrics.NAME`) and each digest (`digest.NAME`).
`load_results` gives the columns that users need.
"""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retta.data.domain import ALL_CORRUPTIONS, FAMILIES
from retta.records.folders import RESULT, find_records
from retta.records.key import OF_ONE_CELL
from retta.records.record import Record
from retta.report.caveats import LIBRARIES, caveats_by, changed_rate, failed_check
from retta.report.labels import CONFLICTS, ORACLE, USERS_PARTS, identified
from retta.report.layout import in_words
from retta.report.measures import METRIC, OF_ANSWERS
from retta.report.naming import SETTING, flat, settings_of, sorting_numbers, varying
from retta.report.places import HELD_OUT, PLACE, Place, position
from retta.report.protocols import facts_of

_Time = tuple[float, ...]

_OF_CELL = ["method", "label", "domain", "corruption", "severity", "seed", "visit", "after"]
_MEASURED = {
    **dict.fromkeys(("accuracy", "top5_accuracy", "calibration_error"), float),
    **dict.fromkeys(("collapsed", "constant"), bool),
    **dict.fromkeys(("samples", "damaged", "updates"), "int64"),
    **dict.fromkeys(("updated_share", "seconds"), float),
}
# A user's metric may have one of these names, and then takes the column.
_DERIVED = dict.fromkeys((*OF_ANSWERS, "per_second", "peak_memory_bytes", "peak_gib"), float)
_ASKED_FOR = ("probe", "cosines")
_NAMES = ["model", "data", "scenario", "lr"]
_LAST = ["version", "notes", "lacks", "assumptions", "folder"]
_TYPES = {"severity": "Int64", "seed": "int64", "visit": "int64", **_MEASURED, **_DERIVED}
_STORED_TYPES = {
    **_TYPES,
    **dict.fromkeys(("share", "forward", "backward", "finished_at"), float),
    **dict.fromkeys(("setup", "steps", "updates_due", "non_finite", "digest.generator"), "int64"),
    **dict.fromkeys(("has_answers", "is_stalled", "generated", "on_the_fly", "partial"), bool),
}
_FIXED = [*_OF_CELL, "held_out", *_MEASURED, *_NAMES, *_LAST]


def load_results(*folders: str | Path) -> pd.DataFrame:
    """Return the finished cells under the folders or in the ledgers, a row for each.

    The columns say which cell it is (`method`, `label`, `domain`, `corruption`, `severity`, `seed`,
    `visit`, `after`), what was measured (`accuracy` in percent, `seconds` and so on) and how it
    was run (`model`, `data`, `scenario`, `lr`, each setting that varies between rows, `folder`).
    `notes` holds what a table would say under the cell, and is empty if all is well.
    """
    return frame_of(find_records(*folders))


def frame_of(records: Iterable[Record]) -> pd.DataFrame:
    """Return the frame of `load_results`. The order of the records makes no difference."""
    cells = cells_of(records)
    if cells.empty:
        columns = [*_OF_CELL, "held_out", *_MEASURED, *_DERIVED, *_NAMES, *_LAST]
        return pd.DataFrame(columns=columns).astype(_TYPES)
    return for_users(identified(cells.sort_values("folder"))).reset_index(drop=True)


def for_users(frame: pd.DataFrame, with_results: bool = True) -> pd.DataFrame:
    """Return the documented columns of an identified frame, in the natural order of the rows."""
    settings = settings_of(frame)
    keys = sorted(set(varying(settings)) - set(_FIXED), key=lambda key: ("." in key, key))
    shown = {key: settings[key].tolist() for key in (*_NAMES, *keys)}
    shown |= {name: frame[name].tolist() for name in _ASKED_FOR if frame[name].notna().any()}
    for name in CONFLICTS:
        if (frame[name] != "").any():
            shown[name] = [digest or None for digest in frame[name]]
    public = frame[_OF_CELL].assign(
        after=frame["after"].where(frame["is_clean_pass"]),
        held_out=frame["is_held_out"] & ~frame["is_clean_pass"],
    )
    if with_results:
        metrics = {}
        for column in sorted(name for name in frame if name.startswith(METRIC)):
            name = column.removeprefix(METRIC)
            metrics[column if name in (*_FIXED, *shown) else name] = frame[column]
        caveats = caveats_by(frame.assign(row=frame.index))
        public = public.join(frame[[*_MEASURED, *_DERIVED]]).assign(**metrics, **shown)
        public = public.assign(
            version=frame["version.retta"],
            notes=[in_words(caveats.get(row, ())) for row in frame.index],
            lacks=np.where(frame["has_answers"], "", ", ".join(["predictions", *OF_ANSWERS])),
            assumptions=frame["assumptions"].map(" ".join),
        )
    public = public.assign(**shown, folder=frame["folder"])
    return public.iloc[_natural_order(frame, public[list(shown)])].infer_objects()


def cells_of(records: Iterable[Record]) -> pd.DataFrame:
    """Return a row for each record. `identified` then says which of them belong together."""
    cells, metrics = [], []
    setups: list[dict[str, Any]] = []
    numbers: dict[str, int] = {}
    codes: list[tuple[_Time, Mapping[str, str]]] = []
    held_out: set[tuple[str, str]] = set()
    for record in records:
        settings = {key: value for key, value in record.settings.items() if key not in OF_ONE_CELL}
        key = repr((settings, record.traits))
        if key not in numbers:  # most of a sweep's cells have their settings in common
            numbers[key] = len(setups)
            setups.append(_setup(record, settings))
        cell = _cell(record, numbers[key])
        cells.append(tuple(cell.values()))
        metrics.append(record.metrics)
        codes.append((_time_of(record, len(codes)), record.method_code))
        held_out.update((settings["data"]["name"], name) for name in record.held_out)
    if not cells:
        return pd.DataFrame()
    frame = pd.DataFrame(cells, columns=list(cell), dtype=object)
    frame = frame.astype({name: kind for name, kind in _STORED_TYPES.items() if name in cell})
    columns = dict.fromkeys(name for setup in setups for name in setup)
    shared = pd.DataFrame([list(map(s.get, columns)) for s in setups], None, list(columns), object)
    parts = [
        shared.iloc[frame.pop("setup")].reset_index(drop=True),
        frame,
        pd.DataFrame(metrics, frame.index, dtype=float).add_prefix(METRIC),
    ]
    frame = _completed(pd.concat(parts, axis=1), held_out)
    return frame.assign(is_older=_are_older(codes)).copy()  # a copy joins columns of one type


def _setup(record: Record, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns that follow from a cell's settings."""
    of_method = _method_settings(settings["method"])
    of_method["lr"] = settings.get("lr") if record.traits.uses_lr else None
    others = {key: value for key, value in settings.items() if key not in ("method", "lr")}
    by_key = of_method | flat(others)
    for group in ("method", "base", "model", "data", "scenario"):
        by_key.setdefault(group, by_key.pop(f"{group}.name", by_key.get(f"{group}._target_")))
    title, is_oracle = record.traits.title or record.method, bool(by_key.get("method.oracle"))
    return {
        "variant": repr(sorted((k, v) for k, v in of_method.items() if v is not None)),
        "title": title + ORACLE if is_oracle else title,
        "oracle": is_oracle,
        "method_rank": tuple(record.traits.rank) or (math.inf,),
        "method_notes": tuple(record.traits.notes),
        "uses_source": record.traits.uses_source,
        **{f"named.{part}": repr(settings.get(key)) for part, key in USERS_PARTS.items()},
        **{SETTING + key: value for key, value in by_key.items()},
        **facts_of(others),
    }


@lru_cache(4096)
def _typed(overrides: tuple[str, ...], left_out: tuple[str, ...]) -> frozenset[str]:
    """Return the keys that a user chose to change."""
    return frozenset(word.lstrip("+").partition("=")[0] for word in overrides).difference(left_out)


def _method_settings(method: Mapping[str, Any]) -> dict[str, Any]:
    """Return a method's settings by their command-line keys, without titles."""
    settings = {}
    for key, value in flat(method).items():
        is_lent = key.startswith("base.learner") and "learner" in method  # said once is enough
        if not is_lent and key.replace("base.", "") != "title":
            settings[key if key.partition(".")[0] == "base" else f"method.{key}"] = value
    return settings


def _cell(record: Record, setup: int) -> dict[str, Any]:
    hashes, versions, counts = record.hashes, record.versions, record.counts
    code = hashes.get("source") or {}
    revision = versions.get("revision")
    measured, origin, rate = record.measures, record.origin, changed_rate(record)
    not_chosen = (*origin.get("tuned", ()), *(() if rate else ("lr",)))
    return {
        "setup": setup,
        "changed_rate": rate,
        "typed": _typed(tuple(record.overrides), not_chosen),
        "words": (*origin.get("words", ()), *record.overrides),
        **{name: origin.get(name) for name in ("config_dir", "sweep", "has_objects")},
        "search": tuple(origin.get("search", ())),  # the keys that `retta tune` varied
        "method": record.method,
        "domain": record.domain,
        "corruption": record.corruption,
        "severity": record.severity,
        "seed": record.seed,
        "visit": record.visit,
        "after": record.after or "",
        "accuracy": record.accuracy,
        "top5_accuracy": record.top5_accuracy,
        "calibration_error": record.calibration_error,
        **{name: record.summary.get(name) for name in OF_ANSWERS},
        "has_answers": bool(record.summary),
        "collapsed": record.collapsed,
        "constant": record.constant,
        "is_stalled": record.is_stalled,
        "failed_check": failed_check(record),
        "samples": record.samples,
        "stream_length": record.stream_length,
        "generated": record.generated,
        "on_the_fly": record.on_the_fly,
        "partial": record.partial,
        "non_finite": record.non_finite,
        "damaged": record.damaged,
        "damaged_named": tuple(record.damaged_named),
        "assumptions": tuple(record.assumptions),
        "steps": counts["steps"],
        "updates": counts["updates"],
        "updates_due": record.updates_due,
        "skipped_non_finite": counts["skipped_non_finite"],
        "online": record.online,
        "share": record.share,
        "forward": record.share * counts["forward"],
        "backward": record.share * counts["backward"],
        "seconds": record.seconds,
        "peak_memory_bytes": None if record.peak_is_shared else record.peak_memory_bytes,
        "hardware": record.hardware,
        "measures": frozenset((name, each.digest) for name, each in measured.items()),
        **{name: measured[name].setting if name in measured else None for name in _ASKED_FOR},
        "finished_at": record.finished_at,
        "version.retta": versions.get("retta", "") + (f"+{revision}" if revision else ""),
        **{f"version.{name}": versions.get(name) for name in LIBRARIES},
        "digest.code.method": code.get("method", ""),
        **{f"digest.code.{part}": code.get(part) for part in USERS_PARTS},
        "digest.history": hashes.get("history"),
        "digest.files": hashes.get("inputs"),
        "digest.contents": hashes.get("contents"),
        "digest.clean": hashes.get("clean_contents"),
        "digest.generator": hashes.get("generator", 1),
        "has_own_code": bool(code),
        "folder": record.folder and str(record.folder.absolute()),
    }


def _completed(frame: pd.DataFrame, held_out: set[tuple[str, str]]) -> pd.DataFrame:
    """Add the columns that follow from the others.

    `held_out` are the data sets' natural domains on which any row's settings were chosen.
    """
    data, has_severity = frame["settings.data"], frame["severity"].notna()
    is_clean_pass = frame["after"] != ""
    place = frame["after"].where(is_clean_pass, frame["domain"])
    follows_corruption = has_severity & place.isin(ALL_CORRUPTIONS)
    is_natural = frame["corruption"].isna().where(~is_clean_pass, ~follows_corruption)
    was_tuned_on = pd.MultiIndex.from_arrays([data, place]).isin(list(held_out) or [("", "")])
    # A clean set goes with the natural domains of its data. These differ in size, so their
    # protocol has the length that was asked for.
    is_of_domains = data.isin(data[is_natural]) & (is_natural | ~has_severity)
    cell_seconds = frame["share"] * frame["seconds"]
    lengths, severities = frame["stream_length"].astype(object), frame["severity"].astype(object)
    return frame.assign(
        place=place,
        is_natural=is_natural,
        is_clean_pass=is_clean_pass,
        is_held_out=place.isin(FAMILIES[HELD_OUT]).where(~is_natural, was_tuned_on),
        dataset=data.where(is_of_domains, ""),
        updated_share=(frame["updates"] / frame["updates_due"].replace(0, np.nan)).clip(upper=1),
        cell_seconds=cell_seconds,
        per_second=frame["samples"] / cell_seconds.replace(0, np.nan),
        peak_gib=frame["peak_memory_bytes"] / 2**30,
        is_damaged=frame["damaged"] > 0,
        is_at_chance=frame["failed_check"] != "",
        is_base=False,  # for `selection.with_rows` to fill
        is_chosen=False,  # these two for `searches.with_choices`
        edges="",
        **{
            "protocol.generated": frame["generated"],
            "protocol.partial": frame["partial"],
            "protocol.severity": severities.where(has_severity & ~is_of_domains, None),
            "protocol.samples": frame["protocol.samples"].where(is_of_domains, lengths),
        },
    )


def _time_of(record: Record, number: int) -> _Time:
    """Return what orders the cells in time. Without a time, a user's code goes by its file's."""
    if record.finished_at or not record.hashes.get("source"):
        return (record.finished_at,)
    file = record.folder and record.folder / RESULT
    return 0, file.stat().st_mtime if file and file.is_file() else number


def _are_older(codes: list[tuple[_Time, Mapping[str, str]]]) -> list[bool]:
    """Return for each cell whether a later one ran other code of one of its classes."""
    latest: dict[str, tuple[_Time, str]] = {}
    for time, by_class in codes:
        for name, digest in by_class.items():
            latest[name] = max(latest.get(name, (time, digest)), (time, digest))
    return [any(latest[name][1] != code[name] for name in code) for _, code in codes]


def _natural_order(frame: pd.DataFrame, settings: pd.DataFrame) -> list[int]:
    """Order by method, settings and seed, and then as the cells were run."""
    within = []
    columns = frame[["protocol.stream", "seed", "is_clean_pass", *PLACE]].itertuples(index=False)
    for (stream, seed, is_clean_pass, *place), severity in zip(
        columns, frame["severity"].fillna(0).tolist(), strict=True
    ):
        in_stream = position(Place(*place), stream or ())
        within.append((0 if stream else severity, seed, in_stream, is_clean_pass, severity))
    numbers = [sorting_numbers(settings[key]).tolist() for key in settings]
    keys = list(zip(frame["rank"], *numbers, within, frame["protocol"], strict=True))
    return sorted(range(len(keys)), key=keys.__getitem__)
