"""The kinds of table. Each chooses its cells and lays them out, and `pivot` does the rest."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from retta.data.domain import CLEAN, TEST_CORRUPTIONS
from retta.report import published
from retta.report.classes import by_group, confusion
from retta.report.labels import ROW, labelled
from retta.report.layout import AVERAGE, HELD_OUT_AVERAGE, HIGHER, SEEDS, Column, first_few
from retta.report.measures import ACCURACY, MEASURES, OPEN_SET, Measure
from retta.report.naming import rows_of
from retta.report.paired import paired
from retta.report.pivot import (
    PUBLISHED,
    Layout,
    Member,
    averaged_entries,
    complete,
    entries_of,
    joined,
    reference_entries,
)
from retta.report.places import (
    BENCHMARK,
    Place,
    averaged_among,
    columns_of,
    noun,
    places_by_protocol,
    places_in,
    position,
    stream_order,
)
from retta.report.protocols import FACT, caption, describe, held_out_apart, regrouped
from retta.report.spec import TableSpec

# Hendrycks and Dietterich's top-1 errors of AlexNet on ImageNet-C, averaged over the severities.
ALEXNET_ERRORS = pd.Series(
    [
        *(0.886428, 0.894468, 0.922640, 0.819880, 0.826268, 0.785948, 0.798360, 0.866816),
        *(0.826572, 0.819324, 0.564592, 0.853204, 0.646056, 0.717840, 0.606500),
    ],
    TEST_CORRUPTIONS,
)
_VARIANTS = {
    "imagenet": "ImageNet",
    "imagenet_a": "A",
    "imagenet_v2": "V2",
    "imagenet_r": "R",
    "imagenet_sketch": "Sketch",
}


class Kind(NamedTuple):
    layout: Callable[[pd.DataFrame, TableSpec, Sequence[Measure]], Layout]
    cells: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame.copy
    needs: str = "These runs have nothing for that table."
    takes_metric: bool = False
    apart: str = ""  # each value of this column gets a table, since they share no columns


def by_domain(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out the papers' table: a column for each domain, and their average."""
    (measure,) = measures
    places = places_by_protocol(frame, spec.asked)
    averaged = {protocol: averaged_among(some) for protocol, some in places.items()}
    held_out = {
        protocol: [place for place in some if place.is_held_out and place not in averaged[protocol]]
        for protocol, some in places.items()
    }
    by_place = columns_of([place for some in places.values() for place in some])
    members = [(p, by_place[place].key, [place]) for p, some in places.items() for place in some]
    counts = {len(some) for some in averaged.values() if some}
    has_average = max(counts, default=0) > 1
    covered = {place for some in averaged.values() for place in some if has_average}
    columns = {
        each.key: measure.column(*each[:3])._replace(is_averaged=place in covered)
        for place, each in by_place.items()
    }
    if has_average:
        is_plain = len(counts) > 1 or all(some in ([], BENCHMARK) for some in averaged.values())
        columns[AVERAGE] = measure.column(AVERAGE, "Avg." if is_plain else f"Avg. of {max(counts)}")
        members += [(protocol, AVERAGE, some) for protocol, some in averaged.items()]
    if max(map(len, held_out.values())) > 1:
        columns[HELD_OUT_AVERAGE] = measure.column(HELD_OUT_AVERAGE, "Held-out avg.")
        members += [(protocol, HELD_OUT_AVERAGE, some) for protocol, some in held_out.items()]
    if frame["seed"].nunique() > 1:
        columns[SEEDS] = Column(SEEDS, "Seeds")
    notes = _on_streams(frame)
    if any(held_out.values()):
        notes.append(f"Held-out {noun(frame)}s stay out of the average of the others.")
    if len(counts) > 1:
        notes.append("Each section is averaged over its own columns.")
    entries = entries_of(frame, members, measure.of(frame))
    layout = Layout(measure.title, entries, list(columns.values()), *describe(frame), notes)
    usable = {
        protocol: {by_place[place].key for place in some}
        | ({AVERAGE} if averaged[protocol] == BENCHMARK else set())
        for protocol, some in places.items()
    }
    return _with_published(layout, frame, measure, usable.__getitem__)


def by_round(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out a recurring stream, with a column for each round through its domains."""
    (measure,), most = measures, frame["visit"].max()
    members: list[Member] = []
    for protocol, cells in frame.groupby("protocol"):
        firsts = [p for p in averaged_among(places_by_protocol(cells)[protocol]) if p.visit == 1]
        asked = cells.iloc[0].get("settings.scenario.rounds") or most
        rounds = [[place._replace(visit=n + 1) for place in firsts] for n in range(asked)]
        members += [(protocol, f"round_{n}", places) for n, places in enumerate(rounds, 1)]
        members.append((protocol, AVERAGE, [place for places in rounds for place in places]))
    columns = [
        measure.column(f"round_{n}", str(n), "Round")._replace(is_averaged=True)
        for n in range(1, most + 1)
    ]
    layout = Layout(
        f"{measure.title} by round",
        entries_of(frame, members, measure.of(frame)),
        [*columns, measure.column(AVERAGE, "Avg.")],
        *describe(frame),
        [f"Each round is the mean over its {noun(frame)}s, and there is no reset."],
    )
    return _with_published(layout, frame, measure, lambda protocol: [AVERAGE])


def by_protocol(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out only the averages, with a column for each protocol.

    Those that differ only in the stream's length share a column, in separate sections. A table
    file has them side by side instead, and averages each model over its own domains.
    """
    (measure,) = measures
    entries = averaged_entries(frame, measure, by_model=bool(spec.path))
    notes = _on_averages(frame, entries)
    firsts = frame.drop_duplicates("protocol").set_index("protocol", drop=False).rename_axis(None)
    lengths = pd.Series(0, firsts.index) if spec.path else firsts[f"{FACT}samples"].fillna(0)
    firsts = firsts if spec.path else regrouped(firsts, samples=None)
    conditions, phrases = describe(firsts)
    keys = {number: caption(some) or AVERAGE for number, some in phrases.items()}
    entries["section"] = entries["protocol"].map(lengths)
    entries["column"] = entries["protocol"].map(firsts["protocol"]).map(keys)
    columns = [measure.column(keys[n], caption(some) or "Avg.") for n, some in phrases.items()]
    sections = {
        length: (f"{length:,} samples" if length else "" if spec.path else "all samples",)
        for length in sorted(set(lengths), key=lambda length: (length > 0, -length))
    }
    of_columns = {keys[number]: some for number, some in phrases.items()}
    return Layout(measure.title, entries, columns, conditions, sections, notes, of_columns)


def by_measure(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out a column for the average of each measure."""
    entries = pd.concat([averaged_entries(frame, each) for each in measures], ignore_index=True)
    columns = [measure.column() for measure in measures]
    notes = _on_averages(frame, entries)
    if any(measure.name.startswith("peak_") for measure in measures):
        notes += _on_memory(frame)
    return Layout("Averages", entries, columns, *describe(frame), notes)


def open_set(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    columns = [ACCURACY.column(head="Accuracy")]
    for end, family in (("", "By energy"), ("_entropy", "By entropy")):
        columns += [MEASURES[n + end].column("", head, family) for n, (head, _) in OPEN_SET.items()]
    layout = by_measure(frame, spec, [MEASURES[column.key] for column in columns])
    layout.notes.append(
        "Accuracy counts only known inputs, and a lower FPR@95 is better. A method that returns "
        "log-probabilities has no energy."
    )
    return replace(layout, subject="Open-set results (%)", columns=columns)


def signs(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out what can be said without labels."""
    heads = {"agreement": "Agreement (%)", "confidence": "Confidence (%)", "classes_used": ""}
    layout = by_measure(frame, spec, [MEASURES[name] for name in heads])
    columns = [MEASURES[name].column(head=head) for name, head in heads.items()]
    has_collapsed = frame.groupby(ROW)["collapsed"].transform("any")
    layout.notes.append(
        "The data has no labels, so these are signs, and no accuracy. Agreement is the share of "
        "answers that are the unadapted model's, and each cell's changed.csv lists the others."
    )
    return replace(
        layout,
        subject="Signs without labels",
        entries=pd.concat([layout.entries, text_entries(frame, "collapsed", _yes(has_collapsed))]),
        columns=[*columns, Column("collapsed", "Collapsed")],
    )


def probe(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    measure, stream = MEASURES["clean_accuracy"], stream_order(frame)
    places = places_by_protocol(frame)
    met = {place for some in places.values() for place in some}
    by_place = columns_of(sorted(met, key=partial(position, stream=stream)))
    members = [(p, by_place[place].key, [place]) for p, some in places.items() for place in some]
    notes = ["BatchNorm takes its statistics as in the run, for most methods from the clean batch."]
    if (frame[f"{FACT}batch"] == 1).any():
        notes.append(f"A method that gathers inputs takes them from the {noun(frame)}'s last ones.")
    if (frame["share"] < 1).any():
        notes.append("Cells that share their batches, as in a mixed stream, share one probe.")
    return Layout(
        f"Clean accuracy (%) of the frozen method after each {noun(frame)}",
        entries_of(frame, members, measure.of(frame)),
        [column._replace(better=HIGHER) for column in by_place.values()],
        *describe(frame),
        notes,
    )


def by_data(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out CLIP's usual table, with a column for ImageNet and for each of its variants."""
    firsts = frame.drop_duplicates("protocol")
    data = dict(zip(firsts["protocol"], firsts[f"{FACT}data"], strict=True))
    members = [(protocol, name, [Place(CLEAN)]) for protocol, name in data.items()]
    columns = [ACCURACY.column(name, head) for name, head in _VARIANTS.items()]
    entries = entries_of(frame, members, frame["accuracy"])
    layout = Layout(f"{ACCURACY.title} on ImageNet and its variants", entries, columns, "", {})
    entries = _with_published(layout, frame, ACCURACY, lambda protocol: [CLEAN]).entries
    of_data = ("data", "partial", "model.templates", "model.class_names", "files", "contents")
    facts = (name.removeprefix(FACT) for name in frame if name.startswith(FACT))
    merged = regrouped(
        firsts.assign(**{f"{FACT}samples": firsts.get("settings.samples")}),
        **{name: None for name in facts if name in of_data or name.startswith("data.")},
    )
    layout.conditions, layout.sections = describe(merged)
    layout.entries = entries.assign(
        section=entries["protocol"].map(dict(zip(data, merged["protocol"], strict=True))),
        column=entries["protocol"].map(data),
    )
    if frame["partial"].any():
        layout.notes.append("Some runs are on a part of their data set.")
    return layout


def mce(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out the mean corruption error, of the rows that have all 15 at all five severities."""
    relative = (100 - frame["accuracy"]) / frame["place"].map(ALEXNET_ERRORS).astype(float)
    members = [(protocol, "mce", BENCHMARK) for protocol in frame["protocol"].unique()]
    entries = complete(entries_of(frame, members, relative).assign(needed=5 * len(BENCHMARK)))
    conditions, sections = describe(frame)
    notes = ["Errors relative to AlexNet's on ImageNet-C; for other data that is only a weighting."]
    rows, whole = (set(map(tuple, each[ROW].to_numpy())) for each in (frame, entries))
    if names := [f"{label} {caption(sections[p])}".rstrip() for p, label in sorted(rows - whole)]:
        notes.append(f"Left out, for lack of a corruption or severity: {first_few(names)}.")
    columns = [Column("mce", "mCE")]
    return Layout("Mean corruption error", entries, columns, conditions, sections, notes)


def cost(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    frame = frame.assign(peak_gib=frame.groupby(ROW)["peak_gib"].transform("max"))
    of_source = text_entries(frame, "source_data", _yes(frame["uses_source"]))
    parts = [of_source, text_entries(frame, "online", _yes(frame["online"]))]
    columns = [Column("source_data", "Source data"), Column("online", "Online")]
    for name in ("forward", "backward", "seconds", "per_second", "peak_gib"):
        means = MEASURES[name].of(frame).groupby([frame[key] for key in ROW]).transform("mean")
        parts.append(of_source.assign(column=name, text=None, value=means))
        columns.append(MEASURES[name].column()._replace(better=None))
    notes = [
        "Passes are counted per input. One for score matching carries three streams.",
        f"Timed on: {'; '.join(sorted(frame['hardware'].unique()))}.",
        *_on_memory(frame),
    ]
    return Layout("Mean cost of one cell", pd.concat(parts), columns, *describe(frame), notes)


def text_entries(frame: pd.DataFrame, column: str, texts: pd.Series) -> pd.DataFrame:
    """Return for each row an entry that shows its first cell's text."""
    rows = frame[~frame["is_clean_pass"]].drop_duplicates(ROW)
    members = [(protocol, column, [Place("")]) for protocol in rows["protocol"].unique()]
    entries = entries_of(rows, members, rows["accuracy"]).set_axis(rows.index)
    return entries.assign(text=texts)


def _yes(flags: pd.Series) -> pd.Series:
    return flags.map({True: "yes", False: "no"})


def _with_published(
    layout: Layout, frame: pd.DataFrame, measure: Measure, usable: Callable[[int], Collection[str]]
) -> Layout:
    """Add the published figures of each row, in the columns that are `usable` for its protocol."""
    if (measure.source or measure.name) != ACCURACY.name:
        return layout
    entries, sources = [], set()
    for row in rows_of(frame.drop_duplicates([*ROW, "is_clean_pass"])).values():
        source, figures = published.published(row)
        keys = [key for key in figures if key in usable(row["protocol"])]
        shown = {key: (measure.shown(figures[key]), None) for key in keys}
        entries += reference_entries(row, shown, kind=PUBLISHED)
        if shown:
            sources.add(source)
    notes = [f"The published rows are from {', '.join(sorted(sources))}."] if sources else []
    notes += published.notes_on_data(frame)
    return replace(layout, entries=joined(layout.entries, entries), notes=[*layout.notes, *notes])


def _on_streams(frame: pd.DataFrame) -> list[str]:
    notes = []
    if frame["protocol"].nunique() > 1:
        notes.append(
            "The sections differ in protocol as captioned, and are never averaged together."
        )
    of_fullest_row = frame.groupby(ROW)["seed"].nunique().groupby("protocol").max()
    if (frame.groupby("protocol")["seed"].nunique() > of_fullest_row).any():
        notes.append("The rows were run on different seeds. --against compares on shared ones.")
    if (frame["steps"] == 1).all():
        notes.append("Each stream is a single batch, which most methods predict before they adapt.")
    if unbroken := sorted(frame.loc[frame[f"{FACT}stream"].notna(), f"{FACT}scenario"].unique()):
        notes.append(f"There is no reset between {noun(frame)}s in {' and '.join(unbroken)} runs.")
    return notes


def _on_averages(frame: pd.DataFrame, entries: pd.DataFrame) -> list[str]:
    domains = " or ".join(map(str, sorted(entries["needed"].unique())))
    notes = [f"Averages over {domains} {noun(frame)}(s) and {frame['seed'].nunique()} seed(s)."]
    return [*notes, "Each visit counts as one."] if frame["visit"].max() > 1 else notes


def _on_memory(frame: pd.DataFrame) -> list[str]:
    note = "Peak memory is left out where it may be that of other work in the same process."
    return [note] if frame["peak_gib"].isna().any() else []


def pooled(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the cells for a table that pools the domains."""
    return held_out_apart(frame[~frame["is_clean_pass"]])


def _having(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    return frame[MEASURES[name].of(frame).notna() & ~frame["is_clean_pass"]]


def unlabelled(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[frame["accuracy"].isna() & (frame["samples"] > 0)]


def recurring(frame: pd.DataFrame) -> pd.DataFrame:
    schedules = frame.get("settings.scenario.schedule", pd.Series(None, frame.index))
    return frame[(schedules == "recurring") & frame["accuracy"].notna()]


def on_variants(frame: pd.DataFrame) -> pd.DataFrame:
    """Return CLIP's cells on several of ImageNet's variants, labelled as its papers' rows are.

    A paper may have settings and templates for each data set, which then make one row.
    """
    is_clip = frame.get("settings.model.class_names", pd.Series(None, frame.index)).notna()
    is_plain = (frame["corruption"] == CLEAN) & frame[f"{FACT}stream"].isna()
    frame = frame[is_clip & is_plain & frame[f"{FACT}data"].isin(_VARIANTS)]
    if frame[f"{FACT}data"].nunique() < 2:
        return frame.iloc[:0]
    labels = {}
    for row in rows_of(frame.drop_duplicates(ROW)).values():
        benchmark, facts = published.benchmark_of(row)
        templates = facts.get("model.templates", "single")
        details = [] if templates == "single" else [templates]
        details += [f"{name} {row[name]}" for name in ("files", "contents") if row[name]]
        name = None if row["files"] or row["contents"] else benchmark and benchmark.row_name(facts)
        ours = f"{row['label']} ({', '.join(details)})" if details else row["label"]
        labels[row["protocol"], row["label"]] = name or ours
    return frame.assign(
        label=[labels[protocol, label] for protocol, label in frame[ROW].to_numpy()]
    )


def _at_all_severities(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame[~frame["protocol"].isin(frame.loc[frame["visit"] > 1, "protocol"])]
    frame = frame[~frame["is_clean_pass"] & ~frame["is_natural"]]
    if frame["severity"].nunique() < 5 or not set(BENCHMARK) <= set(places_in(frame)):
        return frame.iloc[:0]
    return labelled(regrouped(frame, severity=None))


KINDS = {
    "accuracy": Kind(by_domain, takes_metric=True, apart="dataset"),
    "rounds": Kind(by_round, recurring, "This table needs runs with scenario=recurring.", True),
    "variants": Kind(
        by_data,
        on_variants,
        "This table needs CLIP runs on two or more of ImageNet and its variants.",
    ),
    "open_set": Kind(
        open_set,
        lambda frame: pooled(_having("auroc_entropy", frame)),
        "This table needs runs with scenario=open_set.",
    ),
    "probe": Kind(
        probe, partial(_having, "clean_accuracy"), "This table needs runs with probe=true."
    ),
    "signs": Kind(
        signs, lambda frame: pooled(unlabelled(frame)), "This table needs runs without labels."
    ),
    "summary": Kind(by_protocol, pooled, takes_metric=True),
    "metrics": Kind(by_measure, pooled, takes_metric=True),
    "paired": Kind(paired, pooled, takes_metric=True),
    "classes": Kind(by_group, pooled, apart=f"{FACT}data"),
    "confusion": Kind(confusion, pooled, apart=f"{FACT}data"),
    "mce": Kind(
        mce,
        _at_all_severities,
        "mCE needs all 15 corruptions at all five severities: -m severity=1,2,3,4,5.",
    ),
    "cost": Kind(cost),
}
