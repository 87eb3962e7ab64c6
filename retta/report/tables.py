"""The kinds of table. Each chooses its cells and lays them out, and `pivot` does the rest."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd

from retta.data.domain import CLEAN, TEST_CORRUPTIONS
from retta.report import published
from retta.report.classes import by_group, confusion
from retta.report.labels import ROW, labelled
from retta.report.layout import AVERAGE, HELD_OUT_AVERAGE, SEEDS, Column
from retta.report.measures import ACCURACY, MEASURES, OPEN_SET, Measure
from retta.report.naming import rows_of
from retta.report.paired import paired
from retta.report.pivot import Layout, averaged_entries, complete, entries_of, left_out, one_each
from retta.report.places import BENCHMARK, Place, averaged_among, columns_of, places_by_protocol
from retta.report.protocols import FACT, caption, describe, pooled, regrouped
from retta.report.spec import TableSpec

# Hendrycks and Dietterich's top-1 errors of AlexNet on ImageNet-C, averaged over the severities.
_ALEXNET = [0.886428, 0.894468, 0.922640, 0.819880, 0.826268, 0.785948, 0.798360, 0.866816]
_ALEXNET += [0.826572, 0.819324, 0.564592, 0.853204, 0.646056, 0.717840, 0.606500]
ALEXNET_ERRORS = dict(zip(TEST_CORRUPTIONS, _ALEXNET, strict=True))
_VARIANTS = {f"imagenet_{name.lower()}": name for name in ("A", "V2", "R", "Sketch")}
_VARIANTS = {"imagenet": "ImageNet", **_VARIANTS}


class Kind(NamedTuple):
    layout: Callable[[pd.DataFrame, TableSpec, Sequence[Measure]], Layout]
    cells: Callable[[pd.DataFrame], pd.DataFrame] = pooled
    subject: str = "{measure}"
    metrics: Sequence[str] = ()  # if they are not the user's to choose
    needs: str = "other runs"
    note: str = ""
    apart: str = ""  # each value of this column gets a table, since they share no columns


def by_domain(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out the papers' table: a column for each domain, and their average."""
    (measure,), notes = measures, _on_streams(frame)
    places = places_by_protocol(frame, spec.asked, as_run=spec.table == "probe")
    averaged = {protocol: averaged_among(some) for protocol, some in places.items()}
    held_out = {
        protocol: [place for place in some if place.is_held_out and place not in averaged[protocol]]
        for protocol, some in places.items()
    }
    by_place = columns_of([place for some in places.values() for place in some])
    members = [(p, by_place[place].key, [place]) for p, some in places.items() for place in some]
    counts = {len(some) for some in averaged.values() if some}
    covered = {place for some in averaged.values() for place in some if len(some) > 1}
    columns = [
        measure.column(each.key, each.head, each.family)._replace(is_averaged=place in covered)
        for place, each in by_place.items()
    ]
    if covered:
        is_plain = len(counts) > 1 or all(some in ([], BENCHMARK) for some in averaged.values())
        columns.append(measure.column(AVERAGE, "Avg." if is_plain else f"Avg. of {max(counts)}"))
        members += [(protocol, AVERAGE, some) for protocol, some in averaged.items()]
    if max(map(len, held_out.values())) > 1:
        columns.append(measure.column(HELD_OUT_AVERAGE, "Held-out avg."))
        members += [(protocol, HELD_OUT_AVERAGE, some) for protocol, some in held_out.items()]
    if frame["seed"].nunique() > 1:
        columns.append(Column(SEEDS, "Seeds"))
    if any(held_out.values()):
        notes.append("Held-out domains stay out of the average of the others.")
    if len(counts) > 1:
        notes.append("Each section is averaged over its own columns.")
    layout = Layout(entries_of(frame, members, measure.of(frame)), columns, notes)
    usable = {(p, key): key for p, key, some in members if key != AVERAGE or some == BENCHMARK}
    return _with_published(layout, frame, measure, usable)


def by_round(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out a recurring stream, with a column for each round through its domains."""
    (measure,), most = measures, frame["visit"].max()
    members = []
    for protocol, cells in frame.groupby("protocol"):
        firsts = [p for p in averaged_among(places_by_protocol(cells)[protocol]) if p.visit == 1]
        asked = cells.iloc[0].get("settings.scenario.rounds") or most
        rounds = [[place._replace(visit=n + 1) for place in firsts] for n in range(asked)]
        members += [(protocol, f"round_{n}", places) for n, places in enumerate(rounds, 1)]
        members.append((protocol, AVERAGE, [place for places in rounds for place in places]))
    columns = [measure.column(f"round_{n}", str(n), "Round") for n in range(1, most + 1)]
    columns = [column._replace(is_averaged=True) for column in columns]
    columns.append(measure.column(AVERAGE, "Avg."))
    layout = Layout(entries_of(frame, members, measure.of(frame)), columns)
    return _with_published(layout, frame, measure, {(p, AVERAGE): AVERAGE for p, _, _ in members})


def by_protocol(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out only the averages, with a column for each protocol.

    Those that differ only in the stream's length share a column, in separate sections. A table
    file has them side by side instead, and averages each model over its own domains.
    """
    (measure,) = measures
    entries = averaged_entries(frame, measure, by_model=bool(spec.path))
    notes = _on_averages(frame, entries)
    firsts = frame.drop_duplicates("protocol").set_index("protocol", drop=False).rename_axis(None)
    lengths, sections = pd.Series(0, firsts.index), {0: [""]}
    if not spec.path:
        lengths = firsts[f"{FACT}samples"].map(lambda length: length or 0)
        sections = {0: ["all samples"]}
        sections |= {n: [f"{n:,} samples"] for n in sorted(set(lengths) - {0}, reverse=True)}
        firsts = regrouped(firsts, samples=None)
    conditions, phrases = describe(firsts)
    columns = {}
    for number, parts in phrases.items():
        head = caption(parts)
        columns[number] = measure.column(head or AVERAGE, head or "Avg.")._replace(parts=parts)
    entries["section"] = entries["protocol"].map(lengths)
    entries["column"] = [columns[n].key for n in entries["protocol"].map(firsts["protocol"])]
    return Layout(entries, list(columns.values()), notes, (conditions, sections))


def by_measure(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out a column for the average of each measure."""
    entries = pd.concat([averaged_entries(frame, measure) for measure in measures])
    return Layout(entries, [each.column() for each in measures], _on_averages(frame, entries))


def cost(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out the mean over all of a row's cells, whichever domains they are of."""
    rows = averaged_entries(frame, ACCURACY)
    means = frame[ROW].assign(**{each.name: each.of(frame) for each in measures}).groupby(ROW)
    entries = pd.concat([one_each(rows, *pair) for pair in means.transform("mean").items()])
    columns = [measure.column()._replace(better=None) for measure in measures]
    return Layout(entries.assign(cell=None), columns)


def by_data(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out CLIP's usual table, with a column for ImageNet and for each of its variants."""
    pairs = frame[["protocol", f"{FACT}data"]].drop_duplicates().to_numpy()
    members = [(protocol, data, [Place(CLEAN)]) for protocol, data in pairs]
    of_data = ("data", "partial", "model.templates", "model.class_names", "files", "contents")
    facts = [name.removeprefix(FACT) for name in frame if name.startswith(FACT)]
    shared = {name: None for name in facts if name in of_data or name.startswith("data.")}
    merged = regrouped(frame, **shared, samples=frame.get("settings.samples"))
    columns = [ACCURACY.column(name, head) for name, head in _VARIANTS.items()]
    notes = ["Some runs are on a part of their data set."] if frame["partial"].any() else []
    layout = Layout(entries_of(frame, members, frame["accuracy"]), columns, notes, describe(merged))
    _with_published(layout, frame, ACCURACY, {(p, CLEAN): data for p, data, _ in members})
    sections = dict(zip(frame["protocol"], merged["protocol"], strict=True))
    layout.entries["section"] = layout.entries["protocol"].map(sections)
    layout.others = [each | {"section": sections[each["protocol"]]} for each in layout.others]
    return layout


def mce(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out the mean corruption error, of the rows that have all 15 at all five severities."""
    relative = (100 - frame["accuracy"]) / frame["place"].map(ALEXNET_ERRORS).astype(float)
    members = [(protocol, "mce", BENCHMARK) for protocol in frame["protocol"].unique()]
    entries = complete(entries_of(frame, members, relative).assign(needed=5 * len(BENCHMARK)))
    notes = left_out(frame, entries, "a corruption or severity")
    return Layout(entries, [Column("mce", "mCE")], notes)


def _with_published(
    layout: Layout, frame: pd.DataFrame, measure: Measure, columns: dict[tuple[int, str], str]
) -> Layout:
    """Add each row's published figures that have one of `columns`, by protocol and domain."""
    sources = set()
    for row in rows_of(frame.drop_duplicates([*ROW, "is_clean_pass"])).values():
        source, figures = published.published(row) if measure.is_top1 else ("", {})
        keys = [(row["protocol"], domain) for domain in figures]
        if shown := {
            columns[k]: (measure.shown(figures[k[1]]), None) for k in keys if k in columns
        }:
            layout.add(row, shown)
            sources.add(source)
    if sources:
        layout.notes.append(f"The published rows are from {', '.join(sorted(sources))}.")
    layout.notes += published.notes_on(set(frame[f"{FACT}data"]))
    return layout


def _on_streams(frame: pd.DataFrame) -> list[str]:
    notes = []
    if frame["protocol"].nunique() > 1:
        notes.append("The sections differ in protocol as captioned, and are never averaged.")
    of_fullest_row = frame.groupby(ROW)["seed"].nunique().groupby("protocol").max()
    if (frame.groupby("protocol")["seed"].nunique() > of_fullest_row).any():
        notes.append("The rows were run on different seeds. --against compares on shared ones.")
    if (frame["steps"] == 1).all():
        notes.append("Each stream is a single batch, which most methods predict before they adapt.")
    if unbroken := sorted(set(frame[f"{FACT}scenario"][frame[f"{FACT}stream"].notna()])):
        notes.append(f"There is no reset between domains in {' and '.join(unbroken)} runs.")
    return notes


def _on_averages(frame: pd.DataFrame, entries: pd.DataFrame) -> list[str]:
    domains = " or ".join(map(str, sorted(entries["needed"].unique())))
    notes = [f"Averages over {domains} domain(s) and {frame['seed'].nunique()} seed(s)."]
    return [*notes, "Each visit counts as one."] if frame["visit"].max() > 1 else notes


def _having(name: str) -> Callable[[pd.DataFrame], pd.DataFrame]:
    return lambda frame: frame[MEASURES[name].of(frame).notna() & ~frame["is_clean_pass"]]


def unlabelled(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[frame["accuracy"].isna() & (frame["samples"] > 0)]


def recurring(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[(frame.get(f"{FACT}scenario.schedule") == "recurring") & frame["accuracy"].notna()]


def on_variants(frame: pd.DataFrame) -> pd.DataFrame:
    """Return CLIP's cells on several of ImageNet's variants, labelled as its papers' rows are.

    A paper may have settings and templates for each data set, which then make one row.
    """
    is_clip = pd.notna(frame.get(f"{FACT}model.class_names"))
    is_plain = (frame["corruption"] == CLEAN) & frame[f"{FACT}stream"].isna()
    frame = frame[is_clip & is_plain & frame[f"{FACT}data"].isin(_VARIANTS)]
    if frame[f"{FACT}data"].nunique() < 2:
        return frame.iloc[:0]
    labels = []
    for row in rows_of(frame).values():
        templates = row.get(f"{FACT}model.templates") or "single"
        label = row["label"] if templates == "single" else f"{row['label']} ({templates})"
        digests = (f"{name}={row[name]}" for name in ("files", "contents") if row[name])
        labels.append(" ".join([published.row_name(row) or label, *digests]))
    return frame.assign(label=labels)


def _at_all_severities(frame: pd.DataFrame) -> pd.DataFrame:
    is_recurring = frame["protocol"].isin(frame["protocol"][frame["visit"] > 1])
    frame = frame[~(is_recurring | frame["is_clean_pass"] | frame["is_natural"])]
    has_all = frame["severity"].nunique() == 5
    return labelled(regrouped(frame, severity=None)) if has_all else frame[:0]


_TOP1 = [ACCURACY.name]
KINDS = {
    "accuracy": Kind(by_domain, pd.DataFrame.copy, apart="dataset"),
    "rounds": Kind(
        by_round,
        recurring,
        "{measure} by round",
        needs="runs with scenario=recurring",
        note="Each round is the mean over its domains, and there is no reset.",
    ),
    "variants": Kind(
        by_data,
        on_variants,
        "{measure} on ImageNet and its variants",
        _TOP1,
        "CLIP runs on two or more of ImageNet and its variants",
    ),
    "open_set": Kind(
        by_measure,
        lambda frame: pooled(_having("auroc_entropy")(frame)),
        "Open-set results",
        [*_TOP1, *(name + score for score in ("", "_entropy") for name in OPEN_SET)],
        "runs with scenario=open_set",
        "Accuracy counts only known inputs, and a lower FPR@95 is better. A method that returns "
        "log-probabilities has no energy.",
    ),
    "probe": Kind(
        by_domain,
        _having("clean_accuracy"),
        "{measure} of the frozen method after each domain",
        ["clean_accuracy"],
        "runs with probe=true",
        "BatchNorm takes its statistics as in the run: from the clean batch, or from the last "
        "inputs that a method gathered. Cells that share their batches share one probe.",
    ),
    "signs": Kind(
        by_measure,
        lambda frame: pooled(unlabelled(frame)),
        "Signs without labels",
        ["agreement", "confidence", "classes_used", "collapsed"],
        "runs without labels",
        "The data has no labels, so these are signs, and no accuracy. Agreement is the share of "
        "answers that are the unadapted model's, and each cell's changed.csv lists the others.",
    ),
    "summary": Kind(by_protocol),
    "metrics": Kind(by_measure, subject="Averages"),
    "paired": Kind(paired, subject="{measure} paired with {base}"),
    "classes": Kind(by_group, pooled, "{measure} by {by}", _TOP1, apart=f"{FACT}data"),
    "confusion": Kind(confusion, pooled, "Confusion matrix", _TOP1, apart=f"{FACT}data"),
    "mce": Kind(
        mce,
        _at_all_severities,
        "Mean corruption error",
        _TOP1,
        "all 15 corruptions at all five severities: -m severity=1,2,3,4,5",
        "Errors relative to AlexNet's on ImageNet-C; for other data that is only a weighting.",
    ),
    "cost": Kind(
        cost,
        subject="Mean cost of one cell",
        metrics=[
            "source_data",
            "online",
            "forward",
            "backward",
            "seconds",
            "per_second",
            "peak_gib",
        ],
        note="Passes are counted per input. One for score matching carries three streams.",
    ),
}
