"""From the overrides of `retta tune` to its studies: a search for each method in each setting."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from retta.config.builder import Builder
from retta.config.command import Command
from retta.config.composer import Composed, Composer
from retta.config.overrides import (
    MOST_JOBS,
    Choices,
    Grid,
    combinations,
    interval_of,
    require_few_jobs,
    to_overrides,
)
from retta.config.schema import decides_result
from retta.config.trees import is_under, omit
from retta.config.tuned_file import NAMING_A_METHOD, is_of_method
from retta.data.domain import CLEAN, FAMILIES, Domain
from retta.data.samples import ALL, DataSet
from retta.errors import require, some_of
from retta.tuning.space import Candidate, Interval, Space, as_choices, range_of, size_of

USUAL_TRIALS = 12
_HELD_OUT = FAMILIES["Held out"]
_AVERAGED = ("seed", "corruption", "domain", "severity")
_OF_THE_SEARCH = (*_AVERAGED, "samples", "oracle")  # so these are not handed on with its result


@dataclass(frozen=True)
class Study:
    fixed: Choices
    space: Space
    averaged: Grid  # a candidate's score is its mean over these
    domains: Sequence[Domain] = ()
    is_oracle: bool = False
    of_file: Choices = field(default_factory=dict)  # what a sweep's file sets outside its rows
    defaults: Choices = field(default_factory=dict)  # the options and batch size that nothing chose

    @property
    def handed_on(self) -> Choices:
        """The overrides that a run with the chosen settings takes over."""
        return {
            key: value
            for key, value in omit({**self.of_file, **self.fixed}, self.space).items()
            if decides_result(key) and not is_under(key, _OF_THE_SEARCH)
        }

    def row(self, candidate: Candidate) -> Grid:
        """Return the overrides of the jobs that score a candidate."""
        choices = {**self.fixed, **as_choices(candidate)}
        if self.is_oracle:
            choices["oracle"] = "true"
        return {key: [value] for key, value in choices.items()} | self.averaged

    def examples(self) -> Iterator[Candidate]:
        """Yield candidates that between them hold the listed values and each interval's ends."""
        first = {key: values.examples[0] for key, values in self.space.items()}
        yield first
        for key, values in self.space.items():
            yield from (first | {key: value} for value in values.examples[1:])


def studies_of(command: Command, builder: Builder) -> list[Study]:
    composer = command.composer
    rows = [row | command.axes for row in composer.rows()]
    require_few_jobs([omit(row, list(filter(_is_searchable, row))) for row in rows])
    typed = [study for row in rows for study in _in_row(row)]
    examples = [study.row(next(study.examples())) for study in typed]
    composer.with_rows(examples).require_known(command.axes)
    studies: list[Study] = []
    for study in (_fitted(study, composer, builder) for study in typed):
        if study not in studies:  # as when two bases are swept, and this method has none
            require(
                all(other.handed_on != study.handed_on for other in studies),
                f"{' '.join(to_overrides(study.handed_on))} is searched more than once. Give each "
                "method one row, and a single value of samples.",
            )
            studies.append(study)
    require(
        any(study.space for study in studies),
        "There is nothing to search. Give a setting of the method several values, as in "
        "lr=1e-4,1e-3,1e-2, or an interval, as in 'lr=interval(1e-5,1e-1)'.",
    )
    return studies


def budget_of(studies: Sequence[Study], trials: int | None) -> int:
    """Return the number of candidates that each method may try."""
    ranges = [values for study in studies for values in study.space.values()]
    if trials or any(isinstance(values, Interval) for values in ranges):
        return trials or USUAL_TRIALS
    jobs = sum(
        size_of(study.space) * math.prod(map(len, study.averaged.values())) for study in studies
    )
    require(
        jobs <= MOST_JOBS,
        f"Trying every candidate of these lists takes {jobs:,} jobs, and the limit is "
        f"{MOST_JOBS:,}. Shorten them, or write trials={USUAL_TRIALS} to try only so many.",
    )
    methods = {int(size_of(study.space)): study.fixed["method"] for study in studies if study.space}
    least, most = min(methods), max(methods)
    require(
        least == most,
        f"{methods[most]} has {most} candidates and {methods[least]} only {least}, which is not "
        f"the same budget. Write trials={least} to let each try that many, or trials={most} to "
        "let each try all of its own.",
    )
    return most


def _is_searchable(key: str) -> bool:
    """Tell the rate and a method's settings from the rest, which includes the method's name."""
    return key == "lr" or ("." in key and is_of_method(key) and key not in NAMING_A_METHOD)


def _in_row(row: Grid) -> Iterator[Study]:
    ranges = {key: range_of(key, values) for key, values in row.items() if _is_searchable(key)}
    space = {key: values for key, values in ranges.items() if values}
    for key, values in omit(row, space).items():
        require(
            not interval_of(values[0]),
            f"Only lr and the settings of a method can be searched, and {key} is neither. Give it "
            "a list, as in batch_size=16,64, and each value gets a search of its own.",
        )
    averaged = {key: row[key] for key in _AVERAGED if key in row}
    for fixed in combinations(omit(row, [*space, *averaged])):
        yield Study(fixed, space, averaged)


def _fitted(study: Study, composer: Composer, builder: Builder) -> Study:
    """Keep only the settings that the study's method has, and find the domains to select on."""
    jobs = composer.with_rows([study.row(next(study.examples()))]).sweep({})
    choices, config = jobs[0]
    study = _with_domains(study, jobs, builder)
    unused = [] if builder.experiment(jobs[0]).traits.uses_lr else ["lr"]
    if not config["base"]:
        unused.append("base")
    kept = {key: value for key, value in choices.items() if not is_under(key, unused)}
    space = {key: values for key, values in study.space.items() if key in kept}
    of_file = composer.file_words(choices)
    options = composer.options_in(choices) | {"batch_size": str(config["batch_size"])}
    fixed = {key: kept[key] for key in study.fixed if key in kept and key != "oracle"}
    return replace(
        study,
        fixed={"method": options["method"]} | fixed,
        space=space,
        is_oracle=study.is_oracle and bool(space),
        of_file=omit(of_file, unused),
        defaults=omit(options, ["method", *unused, *kept, *of_file]),
    )


def _with_domains(study: Study, jobs: Sequence[Composed], builder: Builder) -> Study:
    """Give the study its domains, which may be test domains only if it is an oracle's."""
    config = jobs[0].config
    experiments = [builder.experiment(job) for job in jobs]
    data = builder.resources.data(experiments[0].data)
    domains = list(dict.fromkeys(domain for each in experiments for domain in each.domains))
    if config["oracle"]:
        has_seen_tests = any(
            domain.is_natural or domain.name not in _HELD_OUT for domain in domains
        )
        return replace(study, domains=domains, is_oracle=has_seen_tests)
    if "corruption" not in study.averaged and config["domain"] is None:
        require(
            not data.natural,
            "This data set has no held-out corruptions. Choose domains to hold out, as in "
            f"domain={domains[0].name}; it has {some_of([domain.name for domain in domains])}. To "
            "select on the test domains, add oracle=true, which marks the results.",
        )
        held_out = data.domains(_HELD_OUT, config["severity"])
        return replace(
            study, domains=held_out, averaged=study.averaged | {"corruption": ["holdout"]}
        )
    tested = _test_domains(domains, data)
    require(
        not tested,
        f"Selecting on {some_of(tested, 3)} would be selecting on the test domains. Use "
        f"{'fewer domains' if data.natural else 'corruption=holdout'}, or add "
        "oracle=true, which marks the results as an oracle's.",
    )
    return replace(study, domains=domains)


def _test_domains(domains: Sequence[Domain], data: DataSet) -> list[str]:
    """Name those that results are reported on. Natural ones are held out, unless none is left."""
    names = list(dict.fromkeys(domain.name for domain in domains))
    if not data.natural:
        return [name for name in names if name not in (*_HELD_OUT, CLEAN)]
    return names if 1 < len(names) == len(data.domains([ALL], 5)) else []
