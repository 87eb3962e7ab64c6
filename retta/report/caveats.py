"""What the numbers of a row would hide. Every table and the frame say it in these words."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import pandas as pd

from retta.errors import some_of
from retta.records.record import FEW_UPDATES, Record
from retta.report.layout import Caveat

FEWER_SEEDS, SIGNIFICANT, STALLED = "‡", "*", "§"
OLDER_CODE = Caveat("ran on older code of its method than a later run did", "", True, "◊")
CHANGED_RATE = "The learning rate was changed"
_LIBRARIES = ("torch", "torchvision", "timm", "numpy", "pillow")  # they can decide a result


def caveats_of(record: Record) -> Iterator[Caveat]:
    domain = record.after or record.domain
    visit = f" ({record.visit})" if record.visit > 1 else ""
    where = f" on {domain}{visit}, seed {record.seed}"
    if record.collapsed:
        yield Caveat("collapsed to a few classes", where, True, "†")
    if record.constant:
        yield Caveat("predicts one class, as the model nearly does unadapted", where, True, "°")
    if record.is_stalled:
        how = f"{_percent(record.counts['updates'], record.updates_due)} updated"
        if bad := record.counts["skipped_non_finite"]:
            how += f", {bad} not finite"
        what = f"under {FEW_UPDATES:.0%} of the steps updated, or some were not finite"
        yield Caveat(what, f"{where} ({how})", True, STALLED)
    if (check := record.chance_check) and not check["passed"]:
        what = (
            f"the unadapted model failed the chance check, with {check['accuracy']:.1f}% on "
            f"{check['samples']:,} inputs of the domain '{check['domain']}' where guessing gives "
            f"{check['chance']:.3g}%. The likely causes are the input size, the normalisation and "
            "the class order"
        )
        yield Caveat(what, "", True, "¶")
    if record.damaged:  # it names no seed, so that a file is counted once
        files = "file was" if record.damaged == 1 else "files were"
        which = f" ({some_of(sorted(record.damaged_named), 3)})" if record.damaged_named else ""
        yield Caveat(f"{record.damaged} damaged {files} skipped{which}", f" on {domain}", True, "#")
    if record.non_finite:
        what = "Predictions were not finite, and count as wrong"
        yield Caveat(what, f"{where} ({record.non_finite})", True)
    if rate := _changed_rate(record):
        yield Caveat(CHANGED_RATE, f" with {rate}")


def versions_of(record: Record) -> tuple[tuple[str, str], ...]:
    """Return the versions that the cells of a row should share, by name. The first is retta's."""
    versions = record.versions
    ours = "+".join(filter(None, (versions.get("retta"), versions.get("revision"))))
    libraries = [(name, versions[name]) for name in _LIBRARIES if name in versions]
    return ("retta", ours), *libraries, *((k, v.digest) for k, v in record.measures.items())


def with_caveat(frame: pd.DataFrame, added: Iterable[Caveat | None]) -> pd.DataFrame:
    """Return the frame with another caveat for each cell that is given one."""
    pairs = zip(frame["caveats"].tolist(), added, strict=True)
    return frame.assign(caveats=[(*some, more) if more else some for some, more in pairs])


def on_rows(cells: pd.DataFrame) -> tuple[dict[int, list[Caveat]], dict[int, str]]:
    """Return for each value of the column `row` its caveats, and the remark after its label."""
    found, met = defaultdict[int, list[Caveat]](list), defaultdict(set)
    for row, caveats, versions in cells[["row", "caveats", "versions"]].to_numpy().tolist():
        found[row] += caveats
        met[row].update(versions)
    for row, versions in met.items():
        for name in dict(sorted(versions)):
            there = sorted(version for key, version in versions if key == name)
            if len(there) > 1:
                found[row] += [Caveat(f"A row mixes versions of {name}", f" ({some_of(there)})")]
    remarks = defaultdict(str, dict.fromkeys(cells["row"][cells["is_chosen"]], " (chosen)"))
    stalled = cells.loc[cells["is_stalled"], ["row", "updates", "updates_due"]]
    for row, made, due in stalled.groupby("row").sum().itertuples():
        remarks[row] += f" ({STALLED} {_percent(made, due)} of steps updated)"
    return found, remarks


def notes_on_runs(frame: pd.DataFrame) -> list[str]:
    """Return what any table of these cells must say about their data and their methods."""
    notes = [note for some in frame["method_notes"].unique() for note in some]
    if generated := set(frame["corruption"][frame["generated"]]):
        frost = ", frost from synthetic textures" if "frost" in generated else ""
        notes.insert(0, f"Generated corruptions{frost}: not the released benchmark.")
    return list(dict.fromkeys(notes))


def _changed_rate(record: Record) -> str:
    """Return how the rate departs from its default. A key such as `model.lr` moves the default."""
    rate, default = record.settings.get("lr"), record.default_lr
    if not record.updates_due or rate is None:
        return ""
    if default is not None and not math.isclose(rate, default):
        return f"lr={rate:g} (default {default:g})"
    for word in (word for word in record.overrides if "lr=" in word):
        key = word.partition("=")[0].lstrip("+")
        if key.endswith((".lr", ".default_lr")) or (key == "lr" and default is None):
            return word
    return ""


def _percent(made: int, due: int) -> str:
    """Return a share that reads 0% or 100% only if that is exact."""
    share = min(made / due, 1) if due else 0
    return f"{100 * share if share == 1 else min(100 * share, 99.9):.3g}%"
