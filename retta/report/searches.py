"""Which candidate of a search is chosen, by the rule of `retta tune`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from retta.report.caveats import with_caveat
from retta.report.labels import labelled
from retta.report.layout import Caveat
from retta.report.measures import ACCURACY
from retta.report.naming import SETTING, is_number, is_of_method, rows_of
from retta.report.pivot import averages
from retta.report.protocols import pooled, regrouped

_AT_EDGE = "A chosen value lies at the edge of those tried, so a better one may lie beyond"
_TIED = "Other settings scored the same as the chosen ones, and a tuned file may hold those"


def is_tuning(frame: pd.DataFrame) -> pd.Series:
    return (frame["is_held_out"] | frame["search"].astype(bool)) & ~frame["is_clean_pass"]


def with_choices(frame: pd.DataFrame) -> pd.DataFrame:
    """Fill in `is_chosen` for the cells of each search's winner, with any doubt about it.

    A search is several settings of one method, on held-out domains or run by `retta tune`. A
    candidate's score is its mean over the severities too. Ties go to fewer edges, then the first.
    """
    if not is_tuning(frame).any():
        return frame
    cells = labelled(regrouped(pooled(frame[is_tuning(frame)]), severity=None))
    candidates = averages(cells, ACCURACY).sort_values("finished_at", kind="stable")
    searches = defaultdict(list)
    for row in rows_of(candidates.round({"mean": 6})).values():
        # A setting that `retta tune` varied may have changed the title.
        fixed = (key for key in row["typed"] if is_of_method(key) and key not in row["search"])
        name = [row["method"], row["oracle"], *(row.get(SETTING + key) for key in fixed)]
        searches[row["protocol"], repr(name) if row["search"] else row["title"]].append(row)
    doubts: dict[int, Caveat | None] = {}  # by the index of each chosen cell
    for rows in (rows for rows in searches.values() if len({row["variant"] for row in rows}) > 1):
        best = max(rows, key=lambda row: (row["count"], row["mean"], -len(_edges(row, rows))))
        doubt = Caveat(_TIED) if [row["mean"] for row in rows].count(best["mean"]) > 1 else None
        if edges := _edges(best, rows):
            doubt = Caveat(_AT_EDGE, f" has {' and '.join(edges)}", is_serious=True)
        is_best = (cells["protocol"] == best["protocol"]) & (cells["label"] == best["label"])
        doubts |= dict.fromkeys(cells.index[is_best], doubt)
    frame = with_caveat(frame, map(doubts.get, frame.index))
    return frame.assign(is_chosen=frame.index.isin(doubts))


def _edges(row: Mapping[str, Any], rivals: Sequence[Mapping[str, Any]]) -> list[str]:
    edges = []
    for name in row:
        key, values = name.removeprefix(SETTING), [rival[name] for rival in rivals]
        if key != name and is_of_method(key) and all(map(is_number, values)):
            ends = {min(values): "smallest", max(values): "largest"}
            if len(ends) > 1 and row[name] in ends:
                edges.append(f"the {ends[row[name]]} {key}")
    return edges
