"""The columns of a table: which domains there are, in what order, and which are averaged."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import pandas as pd

from retta.data.domain import ALL_CORRUPTIONS, CLEAN, FAMILIES, TEST_CORRUPTIONS
from retta.report.layout import AVERAGE, HELD_OUT_AVERAGE, SEEDS, Column

HELD_OUT = "Held out"
OTHER_KEYS = {"protocol", "method", AVERAGE, HELD_OUT_AVERAGE, SEEDS, "flags", "notes"}
_SHORT = "Gauss. Shot Impul. Defoc. Glass Motion Zoom Snow Frost Fog Brit. Contr. Elast. Pixel JPEG"
_LISTED = (CLEAN, *ALL_CORRUPTIONS)
HEADS = dict(zip(_LISTED, f"Clean {_SHORT} Speck. G.blur Spatt. Satur.".split(), strict=True))
_FAMILY = {name: family for family, members in FAMILIES.items() for name in members}


class Place(NamedTuple):
    """One visit to a domain. Its fields are columns of the frame."""

    place: str  # the domain; a clean pass stands under the one that it follows
    is_natural: bool = False  # a natural domain may share its name with a corruption
    visit: int = 1
    is_held_out: bool = False  # settings are tuned on these, so they join no average of the others


PLACE = list(Place._fields)
BENCHMARK = [Place(name) for name in TEST_CORRUPTIONS]


def places_in(frame: pd.DataFrame) -> list[Place]:
    return list(map(Place._make, frame[PLACE].drop_duplicates().itertuples(index=False)))


def position(place: Place, stream: Sequence[str]) -> tuple[int, int, int, str, str]:
    """Order places as in the stream, else visit by visit as in the papers, else by name."""
    name, _, visit, _ = place
    turns = [turn for turn, each in enumerate(stream) if each == name] or [len(stream)]
    turn = turns[visit - 1] if visit <= len(turns) else turns[0] + (visit - 1) * len(stream)
    in_papers = _LISTED.index(name) if name in HEADS and not place.is_natural else len(_LISTED)
    return turn, visit, in_papers, name.casefold(), name


def stream_order(frame: pd.DataFrame) -> list[str]:
    """Return the domains of the frame's streams, as they first come."""
    streams = frame["protocol.stream"].dropna().unique()
    return list(dict.fromkeys(name for stream in streams for name in stream))


def places_by_protocol(
    frame: pd.DataFrame, asked: Iterable[Place] = (), as_run: bool = False
) -> dict[int, list[Place]]:
    """Return what each protocol should have: its data set's domains, and its own later visits.

    `asked` are places that belong there even if no run of them has finished. Corruptions keep
    the papers' order in any stream, unless they are wanted `as_run`.
    """
    by_protocol = {}
    met = frame[["dataset", "protocol", "protocol.stream", *PLACE]].drop_duplicates()
    unmet = [place for place in asked if not (met["place"] == place.place).any()]
    for dataset, cells in met.groupby("dataset"):
        firsts = {place._replace(visit=1) for place in places_in(cells)}
        firsts |= {place for place in unmet if place.is_natural == bool(dataset)}
        stream = stream_order(cells) if dataset or as_run else []
        for protocol, of_protocol in cells.groupby("protocol"):
            places = {*firsts, *places_in(of_protocol)}
            by_protocol[protocol] = sorted(places, key=partial(position, stream=stream))
    return by_protocol


def averaged_among(places: Collection[Place]) -> list[Place]:
    """Return all but the clean set and the held-out domains, or these if there is nothing else."""
    shifted = [place for place in places if place.place != CLEAN]
    return [place for place in shifted if not place.is_held_out] or shifted


def columns_of(places: Collection[Place]) -> dict[Place, Column]:
    corruptions = {place.place for place in places if not place.is_natural}

    def column(place: Place) -> Column:
        name, visit = place.place, f" ({place.visit})" if place.visit > 1 else ""
        if name in OTHER_KEYS or (place.is_natural and name in corruptions):
            name += " (domain)"
        if place.is_natural:
            return Column(name + visit, name + visit, HELD_OUT if place.is_held_out else "")
        return Column(name + visit, HEADS.get(name, name) + visit, _FAMILY.get(name, ""))

    return {place: column(place) for place in places}
