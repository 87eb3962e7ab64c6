"""Which cells belong together.

Cells of one `protocol` may be compared, and those that also share a `label` may be averaged.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from retta.report.measures import METRIC
from retta.report.naming import SETTING, columns_under, differing, is_number, is_of_method, rows_of
from retta.report.places import PLACE
from retta.report.protocols import regrouped

ROW = ["protocol", "label"]
ORACLE = " (oracle)"  # after the title of a method whose settings were chosen on the test domains
# Where a user's code can come in beside the method, and the settings that name it.
USERS_PARTS = {"model": "model", "data": "data", "order": "scenario", "schedule": "scenario"}
# The columns that show a digest where it tells apart what the settings do not.
CONFLICTS = (
    *("history", "files", "contents", "generator", "clean", "code.method"),
    *(f"code.{part}" for part in USERS_PARTS),
)


def identified(cells: pd.DataFrame) -> pd.DataFrame:
    """Add `protocol`, `label` and `rank`, drop copies, and sort as a table's rows are."""
    frame = _without_repeats(labelled(_with_conflicts(regrouped(cells))))
    return frame.sort_values(["protocol", "rank"], kind="stable")


def labelled(frame: pd.DataFrame) -> pd.DataFrame:
    """Give each cell its row's `label` and `rank`.

    Methods of one title are told apart by the settings in which they differ within a protocol.
    One that was retitled is still one method, under the first title in the alphabet.
    """
    firsts = frame.drop_duplicates(["variant", "title"]).sort_values("title")
    firsts = firsts.drop_duplicates("variant").set_index("variant")
    of_any = columns_under(SETTING, firsts)
    settings: dict[Any, Any] = rows_of(of_any[list(filter(is_of_method, of_any))])
    titles, ranks = firsts["title"].to_dict(), firsts["method_rank"].to_dict()
    order = sorted(titles, key=lambda key: (ranks[key], _order(titles[key], settings[key]), key))
    frame = frame.assign(
        title=frame["variant"].map(titles),
        rank=frame["variant"].map({variant: rank for rank, variant in enumerate(order)}),
    )
    namesakes: dict[tuple[int, str], list[str]] = {}
    for protocol, variant in frame[["protocol", "variant"]].drop_duplicates().to_numpy().tolist():
        namesakes.setdefault((protocol, titles[variant]), []).append(variant)
    labels = {}
    for (protocol, title), variants in namesakes.items():
        keys = differing([settings[each] for each in variants])
        for variant in variants:
            words = (setting_word(key, settings[variant][key]) for key in keys)
            labels[protocol, variant] = " ".join([title, *words])
    keys = frame[["protocol", "variant"]].to_numpy().tolist()
    label = pd.Series([labels[protocol, variant] for protocol, variant in keys], frame.index)
    for word, name in (("code", "code.method"), ("clean", "clean")):
        label = label.where(frame[name] == "", label + f" {word}=" + frame[name])
    return frame.assign(label=label)


def setting_word(key: str, value: Any) -> str:
    return f"{key.removeprefix('method.')}={list(value) if isinstance(value, tuple) else value}"


def _order(title: str, settings: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return what sorts one method's rows, in which its ablations come before the whole."""
    switched_on = sum(value is True for value in settings.values())
    numbers = [(key, value) for key, value in settings.items() if is_number(value)]
    return switched_on, len(title), title, numbers


def _with_conflicts(frame: pd.DataFrame) -> pd.DataFrame:
    """Show each digest that clashes among cells that would otherwise pass as alike."""
    frame = frame.assign(**dict.fromkeys(CONFLICTS, ""))
    frame["code.method"] = _clashing(frame, "code.method", "variant", ["variant"])
    parts = [(f"code.{part}", "dataset", [f"named.{part}"]) for part in USERS_PARTS]
    # All corruptions that are made as the images are read should start from the same ones.
    of_data = [("files", "domain", ["originals"]), ("contents", "domain", ["originals", "files"])]
    frame["originals"] = frame["named.data"].where(frame["on_the_fly"])
    for name, among, anywhere in (*parts, ("history", "domain", []), *of_data):
        if any(shown := _clashing(frame, name, among, anywhere)):
            frame = regrouped(frame.assign(**{name: shown}), **{name: shown})
    revisions = frame["digest.generator"]
    newest = revisions.groupby([frame["protocol"], frame["domain"]]).transform("max")
    if (revisions < newest).any():
        shown = revisions.astype(str).where(revisions < newest, "").tolist()
        frame = regrouped(frame.assign(generator=shown), generator=shown)
    return frame.assign(clean=_clashing(frame, "clean", "variant", []))


def _clashing(frame: pd.DataFrame, name: str, among: str, anywhere: list[str]) -> list[str]:
    """Return the start of each cell's digest if a like cell has another, and else empty text.

    Alike are the cells of one protocol and value of `among`, and those that agree in `anywhere`.
    """
    column = f"digest.{name}"
    if frame[column].nunique() < 2:
        return [""] * len(frame)

    def in_clashes(keys: list[str]) -> pd.DataFrame:
        found = frame[[*dict.fromkeys(["protocol", *keys]), column]].dropna().drop_duplicates()
        distinct = found.drop_duplicates([*keys, column])
        return distinct[distinct.duplicated(keys, keep=False)]

    here = set(map(tuple, in_clashes(["protocol", among])[["protocol", column]].to_numpy()))
    everywhere = set(in_clashes(anywhere)[column]) if anywhere else set()
    return [
        digest[:8] if digest in everywhere or (protocol, digest) in here else ""
        for protocol, digest in frame[["protocol", column]].to_numpy().tolist()
    ]


def _without_repeats(frame: pd.DataFrame) -> pd.DataFrame:
    """Keep one copy of each cell, with the metrics that any of its copies has."""
    keys = [*ROW, "seed", *PLACE, "is_clean_pass"]
    metrics = [name for name in frame if name.startswith(METRIC)]
    kept = [*keys, *metrics, "has_answers", "folder", "versions"]
    copies = frame.loc[frame.duplicated(keys, keep=False), kept]
    if copies.empty:
        return frame
    copies = copies.sort_values("has_answers", ascending=False, kind="stable")
    is_spare = copies.duplicated(keys)
    originals = copies.groupby(keys)["folder"].transform("first")
    needless = copies[copies.duplicated([*keys, "versions"])]  # the others add a metric
    if len(needless):
        more = f" So are {len(needless) - 1} more copies." if len(needless) > 1 else ""
        first = needless.index[0]
        warnings.warn(
            f"{copies['folder'][first]} repeats {originals[first]}, so it is left out.{more}",
            stacklevel=2,
        )
    for name in metrics:
        frame[name] = frame[name].fillna(copies.groupby(keys)[name].transform("first"))
    return frame.drop(copies.index[is_spare])
