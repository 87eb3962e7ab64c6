"""The sheet: a DataFrame with a row per cell, from which every table and figure is made.

Cells of one `protocol` may be compared, and those that also share a `label` may be averaged.
`place` is the cell's column in a table. `suite` is the data set's name for natural domains, whose
columns no other data set shares, and empty for corruptions.
"""

import pickle
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, TypeVar

import pandas as pd

from retta.records import Record
from retta.report.caveats import run_of
from retta.report.naming import Variant, labels_of, variant_of
from retta.report.places import places_of
from retta.report.protocols import amended, protocol_of

ROW = ["protocol", "label"]
OF_ONE_CELL = {"corruption", "domain", "severity", "after", "visit", "seed"}
# Where a user's code can come in beside the method, and the settings that name it.
_USERS_PARTS = {"model": "model", "data": "data", "order": "scenario", "schedule": "scenario"}
_USERS_PARTS |= {"metrics": "metrics"}
# The marks of a conflict: digests that tell apart what the settings do not.
MARKS = (
    *("files", "contents", "generator", "clean", "code.method"),
    *(f"code.{part}" for part in _USERS_PARTS),
)
_T = TypeVar("_T")
_Digests = Sequence[str | None]  # one for each cell, if its record has it


def sheet_of(records: Sequence[Record]) -> pd.DataFrame:
    """In the order of a table's sections and rows."""
    keys = ("domain", "seed", "accuracy")
    sheet = pd.DataFrame({key: [record[key] for record in records] for key in keys})
    sheet = sheet.astype({"accuracy": float}).assign(
        record=records,
        place=places_of(records),
        is_clean_pass=[bool(record["after"]) for record in records],
        variant=variants_of(records),
    )
    sheet["run"] = list(map(run_of, sheet["place"], records))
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
    columns = (sheet[key].tolist() for key in ("protocol", "variant", "code.method", "clean"))
    titles = [
        by_protocol[key][variant] + f" code={code}" * bool(code) + f" clean={clean}" * bool(clean)
        for key, variant, code, clean in zip(*columns, strict=True)
    ]
    return pd.Series(titles, sheet.index)


def held_out_apart(sheet: pd.DataFrame) -> pd.DataFrame:
    """For whatever pools the domains: held-out corruptions get protocols of their own."""
    sheet = sheet.assign(is_held_out=[place.is_held_out for place in sheet["place"]])
    held = sheet.loc[sheet["is_held_out"], "protocol"]
    natural = set(sheet.loc[sheet["suite"] != "", "protocol"]) if len(held) else ()
    flags = {own: "held_out_domains" if own in natural else "held_out" for own in held.unique()}
    apart = {own: amended(own, {flag: True}) for own, flag in flags.items()}
    return sheet.assign(protocol=sheet["protocol"].mask(sheet["is_held_out"], held.map(apart)))


def once_each(function: Callable[[Any], _T], values: Iterable[Any]) -> list[_T]:
    """Like `map`, but equal values share one result. Most of a sweep's settings are repeats."""
    known: dict[bytes, _T] = {}  # pickling is the quickest way to a key for nested values
    return [
        known[key]
        if (key := pickle.dumps(value)) in known
        else known.setdefault(key, function(value))
        for value in values
    ]


def variants_of(records: Sequence[Record]) -> list[Variant]:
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
    own |= {name: each.setting for name, each in record.measures.items() if each.setting}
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
    """A digest counts only if it clashes among cells that would otherwise pass as alike."""
    records = sheet["record"].tolist()
    hashes = [record["hashes"] for record in records]
    sources = [own.get("source") or {} for own in hashes]

    def mark(name: str, digests: _Digests, among: str, anywhere: Iterable[Hashable] = ()) -> None:
        """Alike are the cells of one protocol and value of `among`, and of one key `anywhere`."""
        sheet[name] = ""
        if len(set(digests) - {None}) > 1:
            protocols = sheet["protocol"].tolist()
            keys = zip(protocols, sheet[among].tolist(), strict=True)
            here = {(key[0], digest) for key, digest in _clashes(keys, digests)}
            everywhere = {digest for _, digest in _clashes(anywhere, digests)}
            sheet[name] = [
                digest[:8] if digest and (digest in everywhere or (key, digest) in here) else ""
                for key, digest in zip(protocols, digests, strict=True)
            ]

    def split(name: str, digests: _Digests, among: str, anywhere: Iterable[Hashable]) -> None:
        mark(name, digests, among, anywhere)
        set_apart(name)

    def set_apart(name: str) -> None:
        if (marked := sheet[name] != "").any():
            pairs = sheet.loc[marked, ["protocol", name]].itertuples(index=False, name=None)
            sheet.loc[marked, "protocol"] = once_each(lambda p: amended(p[0], {name: p[1]}), pairs)

    def originals(known: Iterable[str]) -> Iterator[Hashable]:
        """All corruptions that are made as the images are read should start from the same ones."""
        for record, digest in zip(records, known, strict=False):
            yield record["on_the_fly"] and (repr(record["settings"]["data"]), digest)

    mark("code.method", [source.get("method") for source in sources], "variant", sheet["variant"])
    for part, key in _USERS_PARTS.items():
        named = (repr(record["settings"].get(key)) for record in records)
        split(f"code.{part}", [source.get(part) for source in sources], "suite", named)
    split("files", [own["inputs"] for own in hashes], "domain", originals(repeat("")))
    split("contents", [own.get("contents") for own in hashes], "domain", originals(sheet["files"]))
    revisions = pd.Series([own.get("generator", 1) for own in hashes], sheet.index)
    newest = revisions.groupby([sheet["protocol"], sheet["domain"]]).transform("max")
    sheet["generator"] = revisions.astype(str).where(revisions < newest, "")
    set_apart("generator")
    mark("clean", [own.get("clean_contents") for own in hashes], "variant")


def _clashes(keys: Iterable[Hashable], digests: _Digests) -> list[tuple[Any, str]]:
    """Each key that has several digests, with each of them."""
    found = defaultdict(set)
    for key, digest in zip(keys, digests, strict=False):
        if key and digest:
            found[key].add(digest)
    return [(key, digest) for key, own in found.items() if len(own) > 1 for digest in own]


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
