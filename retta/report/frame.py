"""The frame: a row for each cell, with plain values, from which every table and figure is made.

Beside what was measured, it has a column for each setting (`settings.KEY`), each fact of the
protocol (`protocol.NAME`), each metric (`metrics.NAME`) and each digest (`digest.NAME`).
`load_results` gives the columns that users need.
"""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import pandas as pd

from retta.data.domain import ALL_CORRUPTIONS, FAMILIES
from retta.records.folders import RESULT, find_records
from retta.records.key import OF_ONE_CELL
from retta.records.record import Record
from retta.report.caveats import CHANGED_RATE, OLDER_CODE, caveats_of, versions_of, with_caveat
from retta.report.labels import CONFLICTS, ORACLE, USERS_PARTS, identified
from retta.report.layout import in_words
from retta.report.measures import METRIC, OF_ANSWERS
from retta.report.naming import SETTING, columns_under, flat, sorting_numbers, varying
from retta.report.places import HELD_OUT, PLACE, Place, position
from retta.report.protocols import facts_of

WHICH_CELL = ["method", "label", "domain", "corruption", "severity", "seed", "visit", "after"]
_MEASURED = [
    *("held_out", "accuracy", "top5_accuracy", "calibration_error", "collapsed", "constant"),
    *("samples", "damaged", "updates", "updated_share", "seconds"),
]
_DERIVED = [*OF_ANSWERS, "per_second", "peak_memory_bytes", "peak_gib"]  # a metric may displace one
_NAMES = ["model", "data", "scenario", "lr"]
_LAST = ["version", "notes", "lacks", "assumptions", "folder"]
_FIXED = [*WHICH_CELL, *_MEASURED, *_NAMES, *_LAST]
_FLOATS = ("accuracy", "top5_accuracy", "calibration_error", "seconds", "share", "finished_at")
_COUNTS = ("seed", "visit", "samples", "damaged", "updates_due")
_FLAGS = ("collapsed", "constant", "is_stalled", "generated", "on_the_fly", "partial", "online")
_COPIED = (*_FLOATS, *_COUNTS, *_FLAGS, "method", "domain", "corruption", "after", "severity")
_CODE_COLUMNS = {part: f"digest.code.{part}" for part in USERS_PARTS}
_copied = attrgetter(*_COPIED)
_TYPES = {
    **dict.fromkeys((*_FLOATS, *_DERIVED, "updated_share"), float),
    **dict.fromkeys((*_COUNTS, "updates", "digest.generator"), "int64"),
    **dict.fromkeys((*_FLAGS, "is_natural", "has_answers"), bool),
}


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
        names = [*WHICH_CELL, *_MEASURED, *_DERIVED, *_NAMES, *_LAST]
        return pd.DataFrame(columns=names).astype({"severity": "Int64"})
    frame = identified(cells.sort_values("folder"))
    settings = settings_for_users(frame)
    metrics = columns_under(METRIC, frame).sort_index(axis=1)
    metrics.columns = [METRIC + n if n in (*_FIXED, *settings) else n for n in metrics]
    lacking = ", ".join(["predictions", *OF_ANSWERS])
    public = frame.assign(held_out=frame["is_held_out"] & ~frame["is_clean_pass"])
    public = public[[*WHICH_CELL, *_MEASURED, *_DERIVED]].assign(
        **metrics,
        **settings,
        version=[versions[0][1] for versions in frame["versions"]],
        notes=frame["caveats"].map(in_words),
        lacks=frame["has_answers"].map({True: "", False: lacking}),
        assumptions=frame["assumptions"].map(" ".join),
        folder=frame["folder"],
    )
    public = public.astype({"severity": "Int64"}).infer_objects()
    return public.iloc[_natural_order(frame, settings)].reset_index(drop=True)


def settings_for_users(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the names of the model, data and scenario, the rate, and whatever else varies."""
    keys = sorted(set(varying(SETTING, frame)) - set(_FIXED), key=lambda key: ("." in key, key))
    columns = {key: frame[SETTING + key].tolist() for key in (*_NAMES, *keys)}
    for name in ("probe", "cosines", *CONFLICTS):
        if any(values := frame[name].tolist()):
            columns[name] = [value or None for value in values]
    return pd.DataFrame(columns, frame.index)


def cells_of(records: Iterable[Record]) -> pd.DataFrame:
    """Return a row for each record. `identified` then says which of them belong together."""
    cells, metrics, numbers = [], [], []
    setups: dict[str, tuple[int, dict[str, Any]]] = {}  # most cells share their settings
    for record in records:
        settings = {key: value for key, value in record.settings.items() if key not in OF_ONE_CELL}
        if (key := repr((settings, record.traits))) not in setups:
            setups[key] = len(setups), _setup(record, settings)
        numbers.append(setups[key][0])
        cell = _cell(record)
        cells.append((*_copied(record), *cell.values()))
        metrics.append(record.metrics)
    if not cells:
        return pd.DataFrame()
    frame = pd.DataFrame(cells, columns=[*_COPIED, *cell], dtype=object).astype(_TYPES)
    names = list(dict.fromkeys(name for _, setup in setups.values() for name in setup))
    shared = [list(map(setup.get, names)) for _, setup in setups.values()]
    parts = [
        frame,
        pd.DataFrame(shared, columns=names, dtype=object).iloc[numbers].set_axis(frame.index),
        pd.DataFrame(metrics, frame.index, dtype=float).add_prefix(METRIC),
    ]
    return _with_older_code(_with_domains(pd.concat(parts, axis=1)))


def _setup(record: Record, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns that follow from a cell's settings."""
    of_method = {"lr": settings.get("lr") if record.traits.uses_lr else None}
    for key, value in flat(method := settings["method"]).items():
        is_lent = key.startswith("base.learner") and "learner" in method  # said once is enough
        if not is_lent and key.replace("base.", "") != "title":
            of_method[key if key.partition(".")[0] == "base" else f"method.{key}"] = value
    others = {key: value for key, value in settings.items() if key not in ("method", "lr")}
    by_key = of_method | flat(others)
    for group in ("method", "base", "model", "data", "scenario"):
        by_key.setdefault(group, by_key.pop(f"{group}.name", by_key.get(f"{group}._target_")))
    title, is_oracle = record.traits.title or record.method, bool(method.get("oracle"))
    return {
        "variant": repr(sorted(of_method.items())),
        "title": title + ORACLE if is_oracle else title,
        "oracle": is_oracle,
        "method_rank": tuple(record.traits.rank) or (math.inf,),
        "method_notes": tuple(record.traits.notes),
        "source_data": record.traits.uses_source,
        **{f"named.{part}": repr(settings.get(key)) for part, key in USERS_PARTS.items()},
        **{SETTING + key: value for key, value in by_key.items()},
        **facts_of(others),
    }


def _cell(record: Record) -> dict[str, Any]:
    """Return the columns that are not simply a record's fields."""
    hashes, origin, counts, share = record.hashes, record.origin, record.counts, record.share
    code, caveats = hashes.get("source") or {}, tuple(caveats_of(record))
    has_own_rate = any(caveat.what == CHANGED_RATE for caveat in caveats)
    unchanged = (*origin.get("tuned", ()), *(() if has_own_rate else ["lr"]))
    peak = None if record.peak_is_shared else record.peak_memory_bytes
    due = record.updates_due
    is_corruption = record.severity and record.after in ALL_CORRUPTIONS
    return {
        "place": record.after or record.domain,
        "is_natural": not is_corruption if record.after else record.corruption is None,
        "stream_length": record.stream_length,
        "tuned_on": tuple(record.held_out),
        **{name: record.summary.get(name) for name in OF_ANSWERS},
        "has_answers": bool(record.summary),
        "steps": counts["steps"],
        "updates": counts["updates"],
        "updated_share": min(counts["updates"] / due, 1) if due else None,
        "forward": share * counts["forward"],
        "backward": share * counts["backward"],
        "cell_seconds": share * record.seconds,
        "per_second": record.samples / share / record.seconds if record.seconds else None,
        "peak_memory_bytes": peak,
        "peak_gib": peak and peak / 2**30,
        "hardware": record.hardware,
        "caveats": caveats,
        "assumptions": tuple(record.assumptions),
        "versions": versions_of(record),
        "probe": getattr(record.measures.get("probe"), "setting", None),
        "cosines": getattr(record.measures.get("cosines"), "setting", None),
        "typed": _typed(tuple(record.overrides), unchanged),
        "search": tuple(origin.get("search", ())),  # the keys that `retta tune` varied
        "words": (*origin.get("words", ()), *record.overrides),
        "origin": (origin.get("config_dir"), origin.get("sweep"), origin.get("has_objects")),
        "method_code": tuple(record.method_code.items()),
        "has_own_code": bool(code),
        "digest.code.method": code.get("method", ""),
        **{column: code.get(part) for part, column in _CODE_COLUMNS.items()},
        "digest.history": hashes.get("history"),
        "digest.files": hashes.get("inputs"),
        "digest.contents": hashes.get("contents"),
        "digest.clean": hashes.get("clean_contents"),
        "digest.generator": hashes.get("generator", 1),
        "folder": record.folder and str(record.folder.absolute()),
    }


@lru_cache(4096)
def _typed(overrides: tuple[str, ...], unchanged: tuple[str, ...]) -> tuple[str, ...]:
    """Return the keys that a user chose to change."""
    return tuple(sorted({word.lstrip("+").partition("=")[0] for word in overrides} - {*unchanged}))


def _with_domains(frame: pd.DataFrame) -> pd.DataFrame:
    """Add the columns that depend on what the other cells of a data set ran on.

    A natural domain on which any row's settings were chosen is held out for every row. A clean set
    goes with the natural domains of its data. These differ in size, so their protocol has the
    length that was asked for.
    """
    data, place, is_natural = frame["settings.data"], frame["place"], frame["is_natural"]
    pairs = frame[["settings.data", "tuned_on"]].drop_duplicates().to_numpy()
    tuned_on = {(name, domain) for name, domains in pairs for domain in domains}
    was_tuned_on = [pair in tuned_on for pair in zip(data, place, strict=True)]
    is_of_domains = data.isin(data[is_natural]) & (is_natural | frame["severity"].isna())
    facts = {
        "protocol.generated": frame["generated"],
        "protocol.partial": frame["partial"],
        "protocol.severity": frame["severity"].where(~is_of_domains, None),
        "protocol.samples": frame["protocol.samples"].where(is_of_domains, frame["stream_length"]),
    }
    return frame.assign(
        **facts,
        is_clean_pass=frame["after"].notna(),
        is_held_out=place.isin(FAMILIES[HELD_OUT]).where(~is_natural, was_tuned_on).astype(bool),
        dataset=data.where(is_of_domains, ""),
        is_base=False,  # for `selection.with_rows` to fill
        is_chosen=False,  # for `searches.with_choices`
    ).copy()  # which joins the columns of one type, so that choosing rows is quick


def _with_older_code(frame: pd.DataFrame) -> pd.DataFrame:
    """Mark each cell after which another ran other code of one of its classes."""
    digests = {pair for code in set(frame["method_code"]) for pair in code}
    if len(digests) == len(dict(digests)):
        return frame
    latest: dict[str, tuple[float, str]] = {}
    columns = ["finished_at", "has_own_code", "folder", "method_code"]
    for time, is_users, folder, code in frame[columns].to_numpy().tolist():
        if not time and is_users and folder and (file := Path(folder, RESULT)).is_file():
            time = file.stat().st_mtime
        for name, digest in code:
            latest[name] = max(latest.get(name, (time, digest)), (time, digest))
    are_older = [any(latest[name][1] != d for name, d in code) for code in frame["method_code"]]
    return with_caveat(frame, (OLDER_CODE if is_older else None for is_older in are_older))


def _natural_order(frame: pd.DataFrame, settings: pd.DataFrame) -> list[int]:
    """Order by method, settings and seed, and then as the cells were run."""
    within = []
    columns = ["protocol.stream", "severity", "seed", "is_clean_pass", *PLACE]
    for stream, severity, seed, is_clean_pass, *place in frame[columns].to_numpy().tolist():
        in_stream, level = position(Place(*place), stream or ()), severity or 0
        within.append((0 if stream else level, seed, in_stream, is_clean_pass, level))
    numbers = [sorting_numbers(settings[key]).tolist() for key in settings]
    keys = list(zip(frame["rank"], *numbers, within, frame["protocol"], strict=True))
    return sorted(range(len(keys)), key=keys.__getitem__)
