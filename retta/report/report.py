"""One report: the tables and the figures that a command asks for."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from retta.errors import require
from retta.report.arranged import Arranged, arranged
from retta.report.averages import metrics_table
from retta.report.contents import tables_of
from retta.report.layout import Table
from retta.report.metric import ACCURACY, Metric, metric_named
from retta.report.paired import paired_table
from retta.report.reading import find_records
from retta.report.selection import matching, parse_where
from retta.report.sheet import sheet_of
from retta.report.table_file import read_table_file

if TYPE_CHECKING:  # matplotlib is slow to import
    from retta.report.figures import Drawing
    from retta.report.figures.canvas import Sketch


class Report:
    def __init__(
        self, folders: Sequence[Path], where: Sequence[str], metrics: Sequence[str]
    ) -> None:
        records = find_records(*folders)
        self.records = matching(records, parse_where(where)) if where else records
        self.metrics = [metric_named(name, self.records) for name in metrics] or [ACCURACY]
        self._arranged: list[tuple[str, Arranged]] = []
        self._paired: list[tuple[Table, Metric, str]] = []

    @cached_property
    def sheet(self) -> pd.DataFrame:
        return sheet_of(self.records)

    @property
    def sheets(self) -> list[pd.DataFrame]:
        """The cells that its tables show."""
        return [own.sheet for _, own in self._arranged] or [self.sheet]

    def tables(
        self, names: Sequence[str], files: Sequence[Path], against: str | None, single: bool
    ) -> list[Table]:
        """`names` are of built-in tables. With `single` the format has room for only one."""
        metric, has_several = self.metrics[0], len(self.metrics) > 1
        require(not single or len([*names, *files]) < 2, "A CSV file holds one table. Give one.")
        require(
            not files or not (against or self.metrics != [ACCURACY]),
            "A table file has its own `against` and `metric`. Write them there.",
        )
        require(
            not against or set(names) <= {"accuracy"},
            "--against compares accuracies, and makes a table of its own. Leave out --table.",
        )
        require(
            not has_several or not (against or names),
            "Several metrics make a table of their own. Give one, or leave out the other options.",
        )
        for file in map(read_table_file, files):
            self._arranged.append((file.path.stem, own := arranged(file, self.records)))
            self._paired += [(own.table, own.metric, file.path.stem)] * (file.kind == "paired")
        if against:
            self._paired.append((table := paired_table(self.sheet, against, metric), metric, ""))
            return [table]
        if has_several:
            return [metrics_table(self.sheet, self.metrics)]
        usual = "accuracy" if single else None
        chosen: Sequence[str | None] = names or [usual] * (not files)
        built_in = [
            own for name in chosen for own in tables_of(self.sheet, name, not single, metric)
        ]
        return [own.table for _, own in self._arranged] + built_in

    def drawings(
        self, kinds: Sequence[str], settings: Sequence[str], with_pdf: bool
    ) -> list["Drawing"]:
        """Of the tables' rows. Those against a setting draw on every cell."""
        from retta.report import figures

        wanted = kinds or (("sensitivity", "heat_map") if settings else figures.KINDS)
        metric = self._arranged[0][1].metric if self._arranged else self.metrics[0]

        def sketches() -> Iterator["Sketch"]:
            for paired in self._paired if "differences" in wanted else ():
                yield from figures.of_differences(*paired)
            yield from figures.of_settings(self.sheet, metric, wanted, settings)
            for name, own in self._arranged:
                yield from figures.of_protocols(own.sheet, own.metric, wanted, name)
            if not self._arranged:
                yield from figures.of_protocols(self.sheet, metric, wanted)

        drawn = figures.drawings(sketches(), ["png", *["pdf"] * with_pdf])
        for kind in kinds:
            require(
                any(own.name.startswith(kind) for own in drawn),
                f"These runs give no figure of the kind {kind}. "
                + figures.NEEDS.get(kind, "It needs the files in the runs' own folders."),
            )
        return drawn
