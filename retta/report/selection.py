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
from retta.report.caveats import OLDER_CODE
from retta.report.labels import ORACLE, ROW
from retta.report.layout import Column, first_few
from retta.report.naming import SETTING, plain, rows_of
from retta.report.protocols import Phrases, caption
from retta.report.spec import Item, TableSpec, Where

QUOTATION = " (quoted)"
_WORD = re.compile(r" ([\w.]+)=(\[.*?\]|\S+)")  # a setting within a row's name


def values_of(frame: pd.DataFrame, key: str) -> pd.Series:
    """Return each cell's plain value for a key of the command line, with or without `method.`."""
    columns = {name.removeprefix(SETTING): name for name in frame if name.startswith(SETTING)}
    columns |= {name: name for name in (*OF_ONE_CELL, "probe", "cosines", "oracle")}
    columns["held_out"] = "is_held_out"
    if (name := columns.get(key, columns.get(f"method.{key}"))) is None:
        there = some_of(sorted(columns), 60)
        raise InputError(f"These runs have no setting '{key}'. They have: {there}.")
    codes, distinct = pd.factorize(frame[name])
    return pd.Series([*map(plain, distinct), "null"]).iloc[codes].set_axis(frame.index)


def matching(frame: pd.DataFrame, where: Where) -> pd.DataFrame:
    for key, wanted in where.items():
        values = values_of(frame, key)
        if key == "method":  # which may be named by its class
            names = dict(zip(values_of(frame, "method._target_"), values, strict=True))
            wanted = [names.get(value, value) for value in wanted]
        there = some_of(list(values.unique()), 30)
        for value in set(map(plain, wanted)) - set(values):
            raise InputError(f"None of these runs has {key}={value}. They have: {there}.")
        frame = frame[values.isin(map(plain, wanted))]
    return frame


def without_tuning(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the runs on held-out domains, and the settings that ran only on clean data."""
    kept = frame[~frame["is_held_out"]]
    if len(tested := kept["variant"][kept["domain"] != CLEAN]):
        kept = kept[kept["variant"].isin(tested)]
    return kept if len(kept) else frame


def with_rows(
    frame: pd.DataFrame, listed: Sequence[Item], against: str | None, quoted: Collection[str]
) -> tuple[pd.DataFrame, dict[str, Item]]:
    """Keep the listed rows, in their order and under their new labels, and mark `is_base`.

    Return the frame, and by its label the item of each listed or quoted row.
    """
    if not (listed or against or quoted):
        return frame, {}
    rows = frame.drop_duplicates([*ROW, "typed"])
    claims: dict[tuple[int, str], str] = {}  # each row's new label
    items: dict[str, Item] = {}
    for item in listed:
        method = item.name.removesuffix(QUOTATION)
        if method in quoted and (method != item.name or _candidates(rows, method).empty):
            label = (item.shown or method).removesuffix(QUOTATION) + QUOTATION
            items[label] = item._replace(name=method)
            continue
        for key, label in _found(rows, item, [each.name for each in listed]).items():
            is_taken = any((row[0], new) == (key[0], label) for row, new in claims.items())
            require(key not in claims, f"The row '{key[1]}' is listed twice.")
            require(not is_taken, f"Two rows are named '{label}'. Give each its own name.")
            claims[key] = label
            items.setdefault(label, item)
    require(claims or not listed, "List at least one row that was run here.")
    if items.keys() <= set(claims.values()):
        items |= {method + QUOTATION: Item(method) for method in quoted}
    keys = pd.Series(zip(frame["protocol"], frame["label"], strict=True), frame.index)
    bases = [key for key, label in claims.items() if label == against]
    if against and not bases:
        bases = list(_found(rows, Item(against), ()))
        require(not listed or claims.keys() & bases, f"List '{against}' among the rows too.")
    frame = frame.assign(is_base=keys.isin(bases))
    if listed:
        labels = keys.map(claims.get)
        ranks = labels.map({label: rank for rank, label in enumerate(items)})
        frame = frame.assign(label=labels, rank=ranks)[labels.notna()]
    return frame.sort_values(["protocol", "rank"], kind="stable"), items


def chosen_sections(phrases: Mapping[Any, Phrases], listed: Sequence[Item]) -> dict[Any, str]:
    """Return the caption of each section that is shown."""
    if not listed:
        return {key: caption(some) for key, some in phrases.items()}
    require(len(phrases) > 1, "This table has a single section. Leave out `sections`.")
    require(not any(item.group for item in listed), "Sections cannot be grouped. List them alone.")
    keys = {caption(some): key for key, some in phrases.items()}
    known = {text: phrases[key] for text, key in keys.items()}
    found = ((_choose("section", item.name, known), item) for item in listed)
    return {keys[text]: item.shown or text for text, item in found}


def chosen_columns(there: Sequence[Column], spec: TableSpec) -> tuple[list[Column], list[str]]:
    """Return the columns that are shown, and a note on those that only the average shows."""
    columns = {column.key: column for column in there}
    for key, column in columns.items() if spec.decimals is not None else ():
        sign = "+z" if column.style.startswith("+") else ""
        columns[key] = column._replace(style=f"{sign}.{spec.decimals}f")
    chosen = {key: columns[key] for key in (spec.components if spec.columns else columns)}
    known = {key: (column.head, *column.parts) for key, column in columns.items()}
    is_grouped = any(item.group for item in spec.columns)
    for item in spec.columns:
        column = columns[_choose("column", item.name, known)]
        head, family = item.shown or column.head, item.group if is_grouped else column.family
        chosen[column.key] = column._replace(head=head, family=family, math=item.math)
    hidden = [column.key for column in there if column.is_averaged and column.key not in chosen]
    return list(chosen.values()), [f"The average also covers {some_of(hidden)}."] if hidden else []


def _choose(kind: str, name: str, known: Mapping[str, Collection[str]]) -> str:
    """Return the section or column with this name. Parts of a caption do if only one has them."""
    parts = set(name.split(", "))
    found = [key for key in known if key == name]
    found = found or [key for key, names in known.items() if name in names or parts <= set(names)]
    fault = f"Several {kind}s fit" if found else f"Unknown {kind}"
    require(len(found) == 1, f"{fault} '{name}'. The {kind}s are: {'; '.join(known)}.")
    return found[0]


def _found(rows: pd.DataFrame, item: Item, listed: Collection[str]) -> dict[tuple[int, str], str]:
    """Return the row that an item means in each protocol, with the label that it gets.

    A row whose whole label is `listed` belongs to that item.
    """
    rivals = defaultdict(list)
    for row in rows_of(_candidates(rows, item.name)).values():
        rivals[row["protocol"]].append(row)
    labels = first_few(list(rows["label"].unique()), 60)
    require(rivals, f"Unknown row '{item.name}'. The rows are: {labels}.")
    found, undecided = {}, dict[str, None]()
    for protocol, some in rivals.items():
        named = next((row for row in some if row["label"] == item.name), None)
        if (main := named or _main_row(some)) is None:
            undecided |= {row["label"]: None for row in some if row["label"] not in listed}
        elif named or main["label"] not in listed:
            words = "".join(match[0] for match in _WORD.finditer(item.name))
            label = item.shown or main["title"] + words
            lacks_mark = main["oracle"] and ORACLE not in label
            found[protocol, main["label"]] = label + ORACLE if lacks_mark else label
    if undecided:
        message = f"Several rows fit '{item.name}': {first_few([*undecided], 12)}. Name one."
        require(found, message)
        warnings.warn(f"{message} Until then their section has none.", stacklevel=2)
    return found


def _candidates(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the rows with this label, or else those of its method that have its settings."""
    is_labelled = rows["label"].str.casefold() == name.casefold()
    method = _WORD.sub("", name)
    fits = rows["title"].str.casefold() == method.casefold()
    if not fits.any():
        fits = rows["method"].str.casefold() == method.casefold()
        fits |= rows["settings.method._target_"] == method
    for key, value in _WORD.findall(name) if fits.any() else ():
        fits &= key not in ("code", "clean") and values_of(rows, key) == plain(value)
    return rows[fits | is_labelled]


def _main_row(rivals: Sequence[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    """Return the row from which the others depart by a further typed setting, or by older code."""
    rivals = [row for row in rivals if OLDER_CODE not in row["caveats"]] or rivals
    keys = {key for row in rivals for key in row["typed"]}
    swept = {key for key in keys if len({row.get(SETTING + key) for row in rivals}) > 1}
    for row in rivals:
        others = (other["typed"] for other in rivals if other["label"] != row["label"])
        if all(swept.intersection(row["typed"]) < swept.intersection(each) for each in others):
            return row
    return None
