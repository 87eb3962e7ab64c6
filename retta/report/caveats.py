"""What the numbers of a row would hide. Every table and the frame say it in these words."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from retta.errors import some_of
from retta.records.record import FEW_UPDATES, Record
from retta.report.layout import Caveat

# Each column of the frame that marks a number, and its sign.
MARKS = {
    "collapsed": "†",
    "constant": "°",
    "is_stalled": "§",
    "is_at_chance": "¶",
    "is_damaged": "#",
    "is_older": "◊",
}
FEWER_SEEDS, SIGNIFICANT = "‡", "*"
LIBRARIES = (
    "torch",
    "torchvision",
    "timm",
    "numpy",
    "pillow",
)  # whose versions can decide a result


def caveats_by(cells: pd.DataFrame) -> dict[int, list[Caveat]]:
    """Return the caveats of each value of the column `row`."""
    found: dict[int, list[Caveat]] = defaultdict(list)
    marked = cells[cells[list(MARKS)].any(axis=1) | (cells["non_finite"] > 0)]
    if len(marked):
        for row, caveat in _of_marked(marked):
            found[row].append(caveat)
    at_edge = "A chosen value lies at the edge of those tried, so a better one may lie beyond"
    for row, edges in _distinct(cells, "edges").items():
        found[row].append(Caveat(at_edge, f" has {edges[0]}", is_serious=True))
    for row, measures in _distinct(cells, "measures").items():
        names = Counter(name for name, _ in set().union(*measures))
        mixed = [name for name, count in names.items() if count > 1]
        found[row] += [Caveat(f"A row mixes definitions of {name}", "", True) for name in mixed]
    for name in ("retta", *LIBRARIES):
        for row, versions in _distinct(cells, f"version.{name}").items():
            if len(versions) > 1:
                which = f" ({', '.join(sorted(versions))})"
                found[row].append(Caveat(f"A row mixes versions of {name}", which))
    for row, rates in _distinct(cells, "changed_rate").items():
        found[row] += [Caveat("The learning rate was changed", f" with {rate}") for rate in rates]
    return found


def remarks_by(cells: pd.DataFrame) -> dict[int, str]:
    """Return what follows the label of each value of the column `row`."""
    remarks = defaultdict(str, dict.fromkeys(_distinct(cells, "is_chosen"), " (chosen)"))
    if cells["is_stalled"].any():
        totals = cells[cells["is_stalled"]].groupby("row")[["updates", "updates_due"]].sum()
        for row, made, due in totals.itertuples():
            remarks[row] += f" ({MARKS['is_stalled']} {_percent(made, due)} of steps updated)"
    return remarks


def notes_on_runs(frame: pd.DataFrame) -> list[str]:
    """Return what any table of these cells must say about their data and their methods."""
    notes = []
    if frame["generated"].any():
        has_frost = (frame.loc[frame["generated"], "corruption"] == "frost").any()
        frost = ", frost from synthetic textures" if has_frost else ""
        notes.append(f"Generated corruptions{frost}: not the released benchmark.")
    of_methods = (note for some in frame["method_notes"].unique() for note in some)
    return [*notes, *dict.fromkeys(of_methods)]


def failed_check(record: Record) -> str:
    check = record.chance_check
    if not check or check["passed"]:
        return ""
    return (
        f"the unadapted model failed the chance check, with {check['accuracy']:.1f}% on "
        f"{check['samples']:,} inputs of the domain '{check['domain']}' where guessing gives "
        f"{check['chance']:.3g}%. The likely causes are the input size, the normalisation and the "
        "class order"
    )


def changed_rate(record: Record) -> str:
    """Return how the rate departs from its default. A key such as `model.lr` moves the default."""
    rate, default = record.settings.get("lr"), record.default_lr
    if not record.updates_due or rate is None:
        return ""
    if default is not None and not math.isclose(rate, default):
        return f"lr={rate:g} (default {default:g})"
    for word in (word for word in record.overrides if "lr=" in word):
        key = word.partition("=")[0].lstrip("+")
        if key == "lr" and default is None:
            return f"lr={rate:g}"
        if key.endswith((".lr", ".default_lr")):
            return word
    return ""


def _distinct(cells: pd.DataFrame, column: str) -> dict[int, list[Any]]:
    """Return the different values that each row has in a column, but for empty ones."""
    found = defaultdict(list)
    for row, value in dict.fromkeys(
        zip(cells["row"].tolist(), cells[column].tolist(), strict=True)
    ):
        if value:
            found[row].append(value)
    return found


def _of_marked(cells: pd.DataFrame) -> Iterator[tuple[int, Caveat]]:
    needed = ["row", "place", "visit", "seed", "failed_check", "skipped_non_finite"]
    for cell in cells[[*needed, "updates", "updates_due", *MARKS]].itertuples():
        yield from ((cell.row, caveat) for caveat in _of_cell(cell))
    yield from _of_damaged(cells[cells["is_damaged"]])
    for row, count in cells.groupby("row")["non_finite"].sum().items():
        if count:
            what = f"{count} prediction(s) were not finite, and count as wrong"
            yield row, Caveat(what, is_serious=True)


def _of_cell(cell: Any) -> Iterator[Caveat]:
    def marked(column: str, what: str, where: str = "") -> Caveat:
        return Caveat(f"{MARKS[column]} {what}", where, is_serious=True)

    visit = f" ({cell.visit})" if cell.visit > 1 else ""
    where = f" on {cell.place}{visit}, seed {cell.seed}"
    if cell.collapsed:
        yield marked("collapsed", "collapsed to a few classes", where)
    if cell.constant:
        yield marked("constant", "predicts one class, as the model nearly does unadapted", where)
    if cell.is_stalled:
        bad = f", {cell.skipped_non_finite} not finite" if cell.skipped_non_finite else ""
        yield marked(
            "is_stalled",
            f"under {FEW_UPDATES:.0%} of the steps updated, or some were not finite",
            f"{where} ({_percent(cell.updates, cell.updates_due)} updated{bad})",
        )
    if cell.is_at_chance:
        yield marked("is_at_chance", cell.failed_check)
    if cell.is_older:
        yield marked("is_older", "ran on older code of its method than a later run did")


def _of_damaged(cells: pd.DataFrame) -> Iterator[tuple[int, Caveat]]:
    """Count a file once, however many seeds and methods met it."""
    for (_, place), of_domain in cells.groupby(["protocol", "place"], sort=False):
        names = sorted({name for names in of_domain["damaged_named"] for name in names})
        count = max(len(names), of_domain["damaged"].max())
        which = f" ({some_of(names, 3)})" if names else ""
        files = "1 damaged file was" if count == 1 else f"{count} damaged files were"
        for row in of_domain["row"].unique():
            what = f"{MARKS['is_damaged']} {files} skipped{which}"
            yield row, Caveat(what, f" on {place}", is_serious=True)


def _percent(made: int, due: int) -> str:
    """Return a share that reads 0% or 100% only if that is exact."""
    share = min(made / due, 1) if due else 0
    return f"{100 * share if share == 1 else min(100 * share, 99.9):.3g}%"
