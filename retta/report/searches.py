"""Which candidate of a search is chosen, by the rule of `retta tune`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from retta.report.labels import labelled
from retta.report.measures import ACCURACY
from retta.report.naming import (
    SETTING,
    is_number,
    is_of_method,
    plain,
    rows_of,
    settings_of,
    varying,
)
from retta.report.pivot import averages
from retta.report.protocols import held_out_apart, regrouped


def winners_of(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the winner of each search, as a row of `averages`.

    A search is several settings of one method, on held-out domains or run by `retta tune`. Its
    winner has the `words` that set it apart, its `edges` in words, and the number `tried`.
    """
    cells = frame[(frame["is_held_out"] | frame["search"].astype(bool)) & ~frame["is_clean_pass"]]
    if cells.empty:
        return cells
    # A candidate's score is its mean over the severities too.
    rows = averages(labelled(regrouped(held_out_apart(cells), severity=None)), ACCURACY)
    rows = rows[rows["count"] == rows.groupby(["protocol", "method"])["count"].transform("max")]
    study = pd.Series(list(map(_study, rows_of(rows).values())), rows.index)
    winners = []
    for _, rivals in rows.sort_values("finished_at", kind="stable").groupby(["protocol", study]):
        settings = settings_of(rivals)
        keys = sorted(filter(is_of_method, varying(settings)), key="lr".__ne__)
        if not keys:
            continue
        edges = {row: _edges(settings[keys], row) for row in rivals.index}
        best = max(edges, key=lambda row: (round(rivals["mean"][row], 6), -len(edges[row])))
        words = " ".join(f"{key}={plain(rivals[SETTING + key][best])}" for key in keys)
        found = {"words": words, "edges": " and ".join(edges[best]), "tried": len(rivals)}
        winners.append(rivals.loc[[best]].assign(**found))
    return pd.concat(winners).sort_values(["protocol", "rank"]) if winners else cells.iloc[:0]


def with_choices(frame: pd.DataFrame, winners: pd.DataFrame) -> pd.DataFrame:
    """Fill in `is_chosen` and `edges`, for the cells that the winners had in their search."""
    if winners.empty:
        return frame
    facts = (name for name in frame if name.startswith("protocol."))
    keys = ["variant", *(name for name in facts if name != "protocol.severity")]
    chosen = winners[[*keys, "edges"]].drop_duplicates(keys)
    edges = frame[keys].merge(chosen, how="left")["edges"].set_axis(frame.index)
    edges = edges.where(frame["is_held_out"] | frame["search"].astype(bool))
    return frame.assign(is_chosen=edges.notna(), edges=edges.fillna(""))


def _study(row: Mapping[str, Any]) -> str:
    """Return what a search's candidates share. A setting that is searched may change the title."""
    if not row["search"]:
        return str(row["title"])
    fixed = sorted(filter(is_of_method, row["typed"] - set(row["search"])))
    return repr([row["method"], row["oracle"], *(row.get(SETTING + key) for key in fixed)])


def _edges(settings: pd.DataFrame, row: int) -> list[str]:
    edges = []
    for key, values in settings.items():
        if all(map(is_number, values)) and values[row] in (min(values), max(values)):
            edges.append(f"the {'smallest' if values[row] == min(values) else 'largest'} {key}")
    return edges
