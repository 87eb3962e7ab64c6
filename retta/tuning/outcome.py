"""What the searches found: as a table, as warnings and as the file of tuned settings."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from retta.config.overrides import Choices, spelling_of, to_overrides
from retta.config.trees import omit
from retta.config.tuned_file import Entry, read_entries, write_entries
from retta.errors import InputError, some_of
from retta.report.layout import Cell, Column, Row, Section, Table
from retta.report.naming import differing
from retta.tuning.search import Search
from retta.tuning.space import as_choices
from retta.tuning.studies import Study

Searches = Sequence[tuple[Study, Search]]


def plan_of(searches: Searches, budget: int) -> str:
    lines = [f"Each method may try {budget} candidates, on {some_of(_domains(searches))}."]
    for study, search in searches:
        ranges = "; ".join(f"{key}: {values}" for key, values in study.space.items())
        how = f"all {search.budget}" if search.is_grid else f"{search.budget} by Optuna"
        what = f"{how} from {ranges}" if ranges else "nothing to search"
        lines.append(f"  {_title(study, searches)}: {what}")
    return "\n".join(lines)


def table_of(searches: Searches) -> Table:
    sections = []
    for study, search in searches:
        best, _ = search.best()
        rows = [
            Row(
                _joined(as_choices(candidate)) or "as it is",
                [Cell(score, style=".2f")],
                " (chosen)" if candidate is best else "",
            )
            for candidate, score in sorted(
                search.scores, key=lambda pair: (-pair[1], pair[0] is not best)
            )
        ]
        title = _title(study, searches)
        sections.append(Section(f"{title} (oracle)" if study.is_oracle else title, rows))
    title = f"Mean top-1 accuracy (%) on {some_of(_domains(searches), 4)}"
    return Table(title, [Column("accuracy", "Top-1")], sections)


def warn_of_doubts(searches: Searches) -> None:
    for study, search in searches:
        title = _title(study, searches)
        best, best_score = search.best()
        if len(search.scores) > 1 and all(score == best_score for _, score in search.scores):
            warnings.warn(
                f"Every candidate of {title} scored {best_score:.2f}%, so the choice means "
                "nothing. Check that the method updates, and raise samples.",
                stacklevel=2,
            )
            continue
        for key, end in search.edges(best).items():
            warnings.warn(
                f"The best {key} of {title}, {best[key]}, lies at the {end} edge of its range "
                f"({study.space[key]}). A better one may lie beyond, so widen the range.",
                stacklevel=2,
            )


def earlier_entries(path: Path) -> list[Entry]:
    """Read what earlier searches have left in the file. Any other file is refused."""
    try:
        return read_entries(path) if path.exists() else []
    except InputError:
        raise InputError(f"{path} holds something else. Name another file as tuned=FILE.") from None


def save(searches: Searches, path: Path, command: str) -> None:
    """Add the winners to the file, each in place of an earlier search of the same thing."""
    entries = [_entry(study, search, command) for study, search in searches]
    kept = [old for old in earlier_entries(path) if not any(new.replaces(old) for new in entries)]
    write_entries(path, [*kept, *entries])


def _entry(study: Study, search: Search, command: str) -> Entry:
    best, score = search.best()
    natural = [domain.name for domain in study.domains if domain.is_natural]
    marks = {}
    if study.is_oracle:
        marks["oracle"] = "true"
    elif natural and study.space:
        marks["held_out"] = spelling_of(natural)
    facts: dict[str, object] = {"accuracy": round(score, 2), "trials": len(search.scores)}
    if edges := search.edges(best):
        facts["at_edge"] = list(edges)
    return Entry(
        fixed=omit(study.handed_on, marks),
        chosen={**as_choices(best), **marks},
        defaults=study.defaults,
        selected_on=_domains([(study, search)]),
        facts=facts | {"command": command},
    )


def _title(study: Study, searches: Searches) -> str:
    """Name a study by its method, and by the overrides that tell it from the others."""
    keys = {"method", *differing([other.handed_on for other, _ in searches])}
    return _joined({key: value for key, value in study.handed_on.items() if key in keys})


def _domains(searches: Searches) -> list[str]:
    return list(dict.fromkeys(domain.name for study, _ in searches for domain in study.domains))


def _joined(choices: Choices) -> str:
    return " ".join(to_overrides(choices))
