"""Choosing cells by their settings, rows by their methods, and columns by their names."""

import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from retta.data.domain import CLEAN
from retta.errors import InputError, require, some_of
from retta.records.key import OF_ONE_CELL
from retta.report.labels import ORACLE, ROW
from retta.report.layout import first_few
from retta.report.naming import SETTING, plain, rows_of
from retta.report.spec import Item, Where

QUOTED = " (quoted)"
_WORD = re.compile(r" ([\w.]+)=(\[.*?\]|\S+)")  # a setting within a row's name


def parse_where(words: Sequence[str]) -> Where:
    where: dict[str, list[str]] = {}
    for word in words:
        key, sign, values = word.partition("=")
        require(sign, f"--where takes key=value, such as scenario=continual, not '{word}'.")
        where.setdefault(key, []).extend(values.strip("[]").split(","))
    return where


def values_of(frame: pd.DataFrame, key: str) -> pd.Series:
    """Return each cell's plain value for a key of the command line.

    `method.` may be left off, as it is in a row's label.
    """
    columns = {name.removeprefix(SETTING): name for name in frame if name.startswith(SETTING)}
    columns |= {name: name for name in (*OF_ONE_CELL, "probe", "cosines", "oracle")}
    columns |= {"held_out": "is_held_out", "code": "code.method", "clean": "clean"}
    name = columns.get(key, columns.get(f"method.{key}"))
    if name not in frame:
        there = some_of(sorted(key for key in columns if columns[key] in frame), 60)
        raise InputError(f"These runs have no setting '{key}'. They have: {there}.")
    values = frame[name].mask(frame[name].isin([""]))
    codes, distinct = pd.factorize(values)
    return pd.Series([*map(plain, distinct), "null"]).iloc[codes].set_axis(frame.index)


def matching(frame: pd.DataFrame, where: Where) -> pd.DataFrame:
    for key, wanted in where.items():
        values = values_of(frame, key)
        if key == "method":  # which may be named by its class
            names = dict(zip(values_of(frame, "method._target_"), values, strict=True))
            wanted = [names.get(value, value) for value in wanted]
        there = list(values.unique())
        for value in map(plain, wanted):
            require(
                value in there,
                f"None of these runs has {key}={value}. They have: {some_of(there, 30)}.",
            )
        frame = frame[values.isin(map(plain, wanted))]
    return frame


def without_tuning(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the runs on held-out domains, and the settings that ran only on clean data."""
    kept = frame[~frame["is_held_out"]]
    tested = kept.loc[kept["domain"] != CLEAN, "variant"]
    if len(tested):
        kept = kept[kept["variant"].isin(tested)]
    return kept if len(kept) else frame


def with_rows(
    frame: pd.DataFrame, listed: Sequence[Item], against: str | None, quoted: Collection[str]
) -> tuple[pd.DataFrame, dict[str, Item]]:
    """Keep the listed rows, in their order and under their new labels, and mark `is_base`.

    Return the frame, and by its label the item of each row. That of a quoted row has the quoted
    method as its name.
    """
    if not (listed or against or quoted):
        return frame, {}
    rows = frame.drop_duplicates([*ROW, "typed"])
    claims: dict[tuple[int, str], str] = {}  # each row's new label
    items: dict[str, Item] = {}
    # An item that gives a row's whole label takes it before one that has to choose.
    exact = {item.name for item in listed} & set(rows["label"])
    for item in listed:
        method = item.name.removesuffix(QUOTED)
        if method in quoted and (method != item.name or not len(_candidates(rows, item)[0])):
            items[(item.shown or method).removesuffix(QUOTED) + QUOTED] = item._replace(name=method)
            continue
        for key, label in _found(rows, item, exact, quoted).items():
            is_taken = (key[0], label) in {(row[0], new) for row, new in claims.items()}
            require(key not in claims, f"The row '{key[1]}' is listed twice.")
            require(not is_taken, f"Two rows are named '{label}'. Give each its own name.")
            claims[key] = label
            items.setdefault(label, item)
    require(claims or not listed, "List at least one row that was run here.")
    if not any(label.endswith(QUOTED) for label in items):
        items |= {method + QUOTED: Item(method) for method in quoted}
    keys = pd.Series(zip(frame["protocol"], frame["label"], strict=True), frame.index)
    bases = [key for key, label in claims.items() if label == against]
    if against and not bases:
        bases = list(_found(rows, Item(against), (), ()))
        is_listed = not listed or any(key in claims for key in bases)
        require(is_listed, f"List '{bases[0][1]}' among the rows too.")
    frame = frame.assign(is_base=keys.isin(bases))
    if listed:
        labels = keys.map(claims.get)
        ranks = labels.map({label: rank for rank, label in enumerate(items)})
        frame = frame.assign(label=labels, rank=ranks)[labels.notna()]
    return frame.sort_values(["protocol", "rank"], kind="stable"), items


def choose(kind: str, name: str, known: Mapping[str, Collection[str]]) -> str:
    """Return the section or column with this name. Parts of a caption do if only one has them."""
    parts = set(name.split(", "))
    found = [key for key in known if key == name]
    found = found or [key for key, names in known.items() if name in names or parts <= set(names)]
    fault = f"Several {kind}s fit" if found else f"Unknown {kind}"
    require(len(found) == 1, f"{fault} '{name}'. The {kind}s are: {'; '.join(known)}.")
    return found[0]


def _found(
    rows: pd.DataFrame, item: Item, exact: Collection[str], quoted: Collection[str]
) -> dict[tuple[int, str], str]:
    """Return the row that an item means in each protocol, with the label that it gets."""
    candidates, words = _candidates(rows, item)
    if candidates.empty:
        labels = [*rows["label"].unique(), *(method + QUOTED for method in quoted)]
        raise InputError(f"Unknown row '{item.name}'. The rows are: {first_few(labels, 60)}.")
    found, undecided = {}, []
    rivals_by = defaultdict(list)
    for row in rows_of(candidates).values():
        rivals_by[row["protocol"]].append(row)
    for protocol, rivals in rivals_by.items():
        named = next((row for row in rivals if row["label"] == item.name), None)
        main = named or _main_row(rivals)
        if main is None:
            undecided += [row["label"] for row in rivals if row["label"] not in exact]
        elif named or main["label"] not in exact:
            label = item.shown or (main["label"] if named else main["title"] + words)
            lacks_mark = main["oracle"] and ORACLE not in label
            found[protocol, main["label"]] = label + ORACLE if lacks_mark else label
    if undecided:
        labels = list(dict.fromkeys(undecided))
        message = f"Several rows fit '{item.name}': {first_few(labels, 12)}. Name one of them."
        require(found, message)
        warnings.warn(f"{message} Until then their section has none.", stacklevel=2)
    return found


def _candidates(rows: pd.DataFrame, item: Item) -> tuple[pd.DataFrame, str]:
    """Return the rows of an item's method that have its settings, and those settings as words."""
    name = _WORD.sub("", item.name)
    where = {key: [value] for key, value in _WORD.findall(item.name)} | dict(item.where)
    fits = rows["title"].str.casefold() == name.casefold()
    if not fits.any():
        fits = (rows["method"] == name) | (rows["settings.method._target_"] == name)
    for key, wanted in where.items() if fits.any() else ():
        fits &= values_of(rows, key).isin(map(plain, wanted))
    if not item.where:
        fits |= rows["label"].str.casefold() == item.name.casefold()
    return rows[fits], "".join(f" {key}={','.join(values)}" for key, values in where.items())


def _main_row(rivals: Sequence[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    """Return the row from which the others depart by a further typed setting, or by older code."""
    rivals = [row for row in rivals if not row["is_older"]] or rivals
    keys = {key for row in rivals for key in row["typed"]}
    swept = {key for key in keys if len({row.get(SETTING + key) for row in rivals}) > 1}
    for row in rivals:
        others = (other for other in rivals if other["label"] != row["label"])
        if all(row["typed"] & swept < other["typed"] & swept for other in others):
            return row
    return None
