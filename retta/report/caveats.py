"""What the numbers of a row would hide. Every table and the frame say it in these words."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from retta.records import FEW_UPDATES, Record, is_stalled, percent_updated
from retta.report.layout import Caveat, Cell, Row, Section
from retta.report.places import Place

COLLAPSED, CONSTANT, STALLED, AT_CHANCE, FEWER_SEEDS = "†", "°", "§", "¶", "‡"
_MOST_NAMED = 4
_DECIDING = ("torch", "torchvision", "timm", "numpy", "pillow")


@dataclass(slots=True)
class Run:
    """A cell's record, with its column and the marks that it brings to any mean."""

    place: Place
    record: Record
    marks: str
    changed_rate: str


def run_of(place: Place, record: Record) -> Run:
    check = record["chance_check"]
    marks = (
        COLLAPSED * record["collapsed"]
        + CONSTANT * record["constant"]
        + STALLED * is_stalled(record)
        + AT_CHANCE * bool(check and not check["passed"])
    )
    return Run(place, record, marks, _changed_rate(record))


def marks_among(runs: Iterable[Run]) -> str:
    found = "".join(run.marks for run in runs)
    return found and "".join(m for m in (COLLAPSED, CONSTANT, STALLED, AT_CHANCE) if m in found)


def row_of(
    label: str, cells: Sequence[Cell], runs: Sequence[Run], rivals: Sequence[Run] = ()
) -> Row:
    """`rivals` are the runs that its numbers are differences from."""
    stalled = [run.record for run in runs if STALLED in run.marks]
    remark = f" ({STALLED} {percent_updated(stalled)} of steps updated)" if stalled else ""
    return Row(label, cells, remark, [*caveats_of(runs), *_mixtures([*runs, *rivals])])


def caveats_of(runs: Sequence[Run]) -> Iterator[Caveat]:
    for run in (each for each in runs if each.marks):
        place, marks, record = run.place, run.marks, run.record
        where = f" on {place.name}{f' ({place.visit})' * (place.visit > 1)}, seed {record['seed']}"
        if COLLAPSED in marks:
            yield Caveat(f"{COLLAPSED} collapsed to a few classes", where)
        if CONSTANT in marks:
            yield Caveat(
                f"{CONSTANT} predicts one class, as the model nearly does unadapted", where
            )
        if STALLED in marks:
            bad = record["counts"]["skipped_non_finite"]
            yield Caveat(
                f"{STALLED} under {FEW_UPDATES:.0%} of the steps updated, or some were not finite",
                f"{where} ({percent_updated([record])} updated{f', {bad} not finite' * bool(bad)})",
            )
        if AT_CHANCE in marks:
            yield Caveat(_failed_check(record))
    records = [run.record for run in runs]
    if damaged := sum(record["damaged"] for record in records):
        yield Caveat(f"{damaged} damaged image(s) were skipped")
    if non_finite := sum(record["non_finite"] for record in records):
        yield Caveat(f"{non_finite} prediction(s) were not finite, and count as wrong")
    rates = {run.changed_rate for run in runs} - {""}
    said_with_default = {rate.partition(" ")[0] for rate in rates if " " in rate}
    for rate in sorted(rates - said_with_default):
        yield Caveat("The learning rate was changed", f" with {rate}")


def version_of(record: Record) -> str:
    """The first release recorded no revision."""
    versions = record["versions"]
    return str(versions["retta"]) + (f"+{own}" if (own := versions.get("revision")) else "")


def notes_on(sections: Sequence[Section]) -> list[str]:
    """A note for each caveat, which names its first few rows."""
    found = defaultdict[str, dict[str, None]](dict)
    for section in sections:
        caption = f" [{section.caption}]" * bool(section.caption and len(sections) > 1)
        for row in section.rows:
            for what, where in row.caveats:
                found[what][row.label + where + caption] = None
    return [f"{what}: {first_few([*rows])}." for what, rows in found.items()]


def first_few(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return "; ".join(names[:_MOST_NAMED]) + f"; and {more} more" * (more > 0)


def _failed_check(record: Record) -> str:
    check = record["chance_check"]
    return (
        f"{AT_CHANCE} the unadapted model failed the chance check, with {check['accuracy']:.1f}% "
        f"on {check['samples']:,} inputs of the domain '{check['domain']}' where guessing gives "
        f"{check['chance']:.3g}%. The likely causes are the input size, the normalisation and the "
        "class order"
    )


def _changed_rate(record: Record) -> str:
    """Keys such as `model.lr` move the default itself, and older records do not hold it."""
    rate, default = record["settings"].get("lr"), record["default_lr"]
    if not record["adapted"] or rate is None:
        return ""
    if default is not None and not math.isclose(rate, default):
        return f"lr={rate:g} (default {default:g})"
    for word in [word for word in record["overrides"] if "lr=" in word]:
        key = word.partition("=")[0].lstrip("+")
        if key == "lr" and default is None:
            return f"lr={rate:g}"
        if key.endswith((".lr", ".default_lr")):
            return str(word)
    return ""


def _mixtures(runs: Sequence[Run]) -> Iterator[Caveat]:
    """Unequal digests of the user's code part the rows, but a record may have none."""
    versions = [run.record["versions"] for run in runs]
    if any(own != versions[0] for own in versions):
        found = {"retta": {version_of(run.record) for run in runs}}
        found |= {name: {own[name] for own in versions if name in own} for name in _DECIDING}
        for name, own in found.items():
            if len(own) > 1:
                yield Caveat(f"A row mixes versions of {name}", f" ({', '.join(sorted(own))})")
    sources = [run.record["hashes"].get("source") for run in runs]
    if None in sources and any(sources):
        yield Caveat("A row may mix versions of your code, of which older records hold no digest")
