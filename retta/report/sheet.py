"""The sheet: a DataFrame with a row per cell, from which every table and figure is made.

Cells of one `protocol` may be compared, and those that also share a `label` may be averaged.
`place` is the cell's column in a table. `suite` is the data set's name for natural domains, whose
columns no other data set shares, and empty for corruptions.
"""

import pickle
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import pandas as pd

from retta.records import Record
from retta.report.naming import Variant, labels_of, variant_of
from retta.report.places import place_of
from retta.report.protocols import amended, protocol_of

ROW = ["protocol", "label"]
OF_ONE_CELL = {"corruption", "domain", "severity", "after", "visit", "seed"}
_USERS_PARTS = ("model", "data", "order", "schedule", "metrics")
# The marks of a conflict: digests that tell apart what the settings do not.
MARKS = ("files", "contents", "code.method", *(f"code.{part}" for part in _USERS_PARTS))
_T = TypeVar("_T")


def sheet_of(records: Sequence[Record]) -> pd.DataFrame:
    """In the order of a table's sections and rows."""
    keys = ("domain", "seed", "accuracy", "collapsed")
    sheet = pd.DataFrame({key: [record[key] for record in records] for key in keys})
    sheet = sheet.astype({"accuracy": float, "collapsed": bool}).assign(
        record=records,
        place=[place_of(record) for record in records],
        is_clean_pass=[bool(record["after"]) for record in records],
        variant=_variants(records),
    )
    sheet["suite"] = _suites(sheet)
    sheet["protocol"] = once_each(protocol_of, map(_conditions, records, sheet["suite"]))
    _mark_conflicts(sheet)
    sheet["label"] = labels(sheet)
    ranks = sorted(sheet["variant"].unique(), key=lambda variant: variant.rank)
    firsts: dict[str, int] = {}  # equal ranks share a number
    sheet["rank"] = sheet["variant"].map(
        {variant: firsts.setdefault(repr(variant.rank), i) for i, variant in enumerate(ranks)}
    )
    return _without_repeats(sheet).sort_values(["protocol", "rank"], kind="stable")


def labels(sheet: pd.DataFrame) -> pd.Series:
    """Each cell's row title, which tells its method from the others of its protocol."""
    by_protocol = {
        key: labels_of(own) for key, own in sheet.groupby("protocol")["variant"].unique().items()
    }
    cells = zip(
        sheet["protocol"].tolist(), sheet["variant"], sheet["code.method"].tolist(), strict=True
    )
    return pd.Series(
        [by_protocol[key][variant] + f" code={code}" * bool(code) for key, variant, code in cells],
        sheet.index,
    )


def once_each(function: Callable[[Any], _T], values: Iterable[Any]) -> list[_T]:
    """Like `map`, but equal values share one result. Most of a sweep's settings are repeats."""
    known: dict[bytes, _T] = {}  # pickling is the quickest way to a key for nested values
    return [
        known[key]
        if (key := pickle.dumps(value)) in known
        else known.setdefault(key, function(value))
        for value in values
    ]


def _variants(records: Sequence[Record]) -> list[Variant]:
    """A method that was retitled is still one method, under the first title in the alphabet."""
    methods = ((record["settings"]["method"], record["settings"].get("lr")) for record in records)
    variants = once_each(lambda pair: variant_of(*pair), methods)
    by_title = sorted(set(variants), key=lambda each: (each.title, [*each.settings]), reverse=True)
    chosen = {variant.identity: variant for variant in by_title}
    return [chosen[variant.identity] for variant in variants]


def _suites(sheet: pd.DataFrame) -> list[str]:
    """A clean set goes with the natural domains of its data, if there are any."""
    names = [record["settings"]["data"]["name"] for record in sheet["record"]]
    natural = {name for name, place in zip(names, sheet["place"], strict=True) if place.is_natural}
    return [
        name if name in natural and (place.is_natural or not record["severity"]) else ""
        for name, place, record in zip(names, sheet["place"], sheet["record"], strict=True)
    ]


def _conditions(record: Record, suite: str) -> dict[str, Any]:
    """Natural domains differ in size, so their protocol has the length that was asked for."""
    own = {key: value for key, value in record["settings"].items() if key not in OF_ONE_CELL}
    own |= {
        "method": None,
        "lr": None,
        "generated": record["generated"],
        "partial": record["partial"],
    }
    return (
        own if suite else own | {"severity": record["severity"], "samples": record["stream_length"]}
    )


def _mark_conflicts(sheet: pd.DataFrame) -> None:
    """A digest counts only among cells that would otherwise pass as alike, and that have one."""
    hashes = [record["hashes"] for record in sheet["record"]]
    sources = [own.get("source") or {} for own in hashes]

    def mark(name: str, digests: Sequence[str | None], among: Sequence[str]) -> None:
        sheet[name] = ""
        if len(set(digests) - {None}) > 1:
            short = pd.Series([digest and digest[:8] for digest in digests], dtype=object)
            clash = (
                short.groupby([sheet[key] for key in among], sort=False).transform("nunique") > 1
            )
            sheet[name] = short.where(clash & short.notna(), "")

    def split(name: str, digests: Sequence[str | None], among: Sequence[str] = ()) -> None:
        mark(name, digests, ["protocol", *among])
        if (marked := sheet[name] != "").any():
            pairs = sheet.loc[marked, ["protocol", name]].itertuples(index=False, name=None)
            sheet.loc[marked, "protocol"] = once_each(lambda p: amended(p[0], {name: p[1]}), pairs)

    mark("code.method", [source.get("method") for source in sources], ["variant"])
    for part in _USERS_PARTS:
        split(f"code.{part}", [source.get(part) for source in sources])
    split("files", [own["inputs"] for own in hashes], ["domain"])
    split("contents", [own.get("contents") for own in hashes], ["domain"])


def _without_repeats(sheet: pd.DataFrame) -> pd.DataFrame:
    """A copy of a cell in another folder is not another seed."""
    keys = [*ROW, "seed", "place", "is_clean_pass"]
    is_repeat = sheet.duplicated(keys)
    if is_repeat.any():
        firsts = sheet.groupby(keys, sort=False)["record"].transform("first")
        for record, first in zip(sheet["record"][is_repeat], firsts[is_repeat], strict=True):
            warnings.warn(
                f"{record.get('folder')} repeats {first.get('folder')}, so it is left out.",
                stacklevel=2,
            )
    return sheet[~is_repeat]
