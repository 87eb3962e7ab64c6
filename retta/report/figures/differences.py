"""The paired table as a picture."""

from matplotlib.figure import Figure

from retta.report.figures.canvas import grid
from retta.report.layout import Table
from retta.report.metric import Metric


def differences(table: Table, metric: Metric) -> Figure:
    """A panel for each protocol, and in it each row's difference with its interval."""
    labels = list(dict.fromkeys(row.label for section in table.sections for row in section.rows))
    keys = [column.key for column in table.columns]
    height = 0.8 + 0.26 * len(labels)
    figure, panels = grid(len(table.sections), 3.1, height, 3, sharex=True, sharey=True)
    for panel, section in zip(panels, table.sections, strict=True):
        panel.axvline(0, color="0.6", lw=0.8)
        for row in section.rows:
            values = {key: cell.value for key, cell in zip(keys, row.cells, strict=True)}
            place = labels.index(row.label)
            if isinstance(values.get("low"), float) and "high" in values:
                panel.plot([values["low"], values["high"]], [place, place], "C0", lw=1.2)
            if isinstance(values.get("difference"), float):
                panel.plot(values["difference"], place, "C0o", ms=4)
        panel.set_title(section.caption, fontsize=9, wrap=True)
        panel.grid(axis="y", alpha=0.3)
    panels[0].set_yticks(range(len(labels)), labels)
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    figure.supxlabel(f"Difference in {metric.title}, with its 95% interval over seeds", fontsize=9)
    return figure
