"""From the words of `retta tune` to its studies: a search for each method in each setting."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from retta.config.builder import Builder
from retta.config.command import Command
from retta.config.composer import Composer
from retta.config.overrides import (
    Choices,
    Grid,
    combinations,
    interval_of,
    require_few_jobs,
    to_overrides,
)
from retta.config.trees import is_under, omit
from retta.data.domain import CLEAN, FAMILIES, Domain
from retta.data.samples import ALL, UNLABELLED
from retta.errors import require, some_of
from retta.runs.experiment import Experiment
from retta.tuning.space import Space, range_of, size_of

USUAL_TRIALS = 12
_AVERAGED = ("seed", "corruption", "domain", "severity")
# These say how the search ran, and are not handed on with its result.
_OF_THE_SEARCH = (
    *("samples", "output", "ledger", "launcher", "hydra", "logger", "device", "workers"),
    *("checkpoint_seconds", "save_predictions", "save_weights", "dry_run", "estimate", "oracle"),
)


@dataclass(frozen=True)
class Study:
    fixed: Choices
    space: Space
    averaged: Grid  # a candidate's score is its mean over these
    domains: Sequence[Domain] = ()
    is_oracle: bool = False
    of_file: Choices = field(default_factory=dict)  # what a sweep's file sets outside its rows
    defaults: Choices = field(default_factory=dict)

    @property
    def handed_on(self) -> Choices:
        words = omit({**self.of_file, **self.fixed}, self.space)
        return {
            k: own for k, own in words.items() if not is_under(k, (*_OF_THE_SEARCH, *_AVERAGED))
        }

    def row(self, candidate: Choices) -> Grid:
        choices = {**self.fixed, **candidate, **({"oracle": "true"} if self.is_oracle else {})}
        return {key: [value] for key, value in choices.items()} | self.averaged

    def examples(self) -> Iterator[Choices]:
        """Candidates that between them hold each listed value and each end of an interval."""
        first = {key: own.examples[0] for key, own in self.space.items()}
        yield first
        for key, own in self.space.items():
            yield from (first | {key: value} for value in own.examples[1:])


def studies_of(command: Command, builder: Builder) -> list[Study]:
    composer, typed = command.composer, command.axes
    rows = [row | typed for row in composer.rows()]
    require_few_jobs([{k: v[:1] if _is_searchable(k) else v for k, v in r.items()} for r in rows])
    found = [study for row in rows for study in _in_row(row)]
    examples = [study.row(next(study.examples())) for study in found]
    composer.with_rows(examples).require_known(typed)
    fitted = [_fitted(study, composer, builder) for study in found]
    studies = list(
        {repr(sorted(each.fixed.items())) + repr(each.space): each for each in fitted}.values()
    )
    for study in studies:
        require(
            sum(other.handed_on == study.handed_on for other in studies) == 1,
            f"{' '.join(to_overrides(study.handed_on))} is searched more than once. Give each "
            "method one row, and a single value of samples.",
        )
    require(
        any(study.space for study in studies),
        "There is nothing to search. Give a setting of the method several values, as in "
        "lr=1e-4,1e-3,1e-2, or an interval, as in 'lr=interval(1e-5,1e-1)'.",
    )
    return studies


def budget_of(studies: Sequence[Study], trials: int | None) -> int:
    """The number of candidates that each method may try."""
    sizes = {size_of(study.space): study.fixed["method"] for study in studies if study.space}
    if trials or math.inf in sizes:
        return trials or USUAL_TRIALS
    least, most = int(min(sizes)), int(max(sizes))
    require(
        least == most,
        f"{sizes[most]} has {most} candidates and {sizes[least]} only {least}, which is not the "
        f"same budget. Write trials={least} to let each try that many, or trials={most} to let "
        "each try all of its own.",
    )
    return most


def _is_searchable(key: str) -> bool:
    return key == "lr" or ("." in key and is_under(key, ("method", "base")))


def _in_row(row: Grid) -> Iterator[Study]:
    ranges = {key: range_of(key, values) for key, values in row.items() if _is_searchable(key)}
    space = {key: own for key, own in ranges.items() if own}
    for key, values in omit(row, space).items():
        require(
            not interval_of(values[0]),
            f"Only lr and the settings of a method can be searched, and {key} is neither. Give it "
            "a list, as in batch_size=16,64, and each value gets a search of its own.",
        )
    averaged = {key: row[key] for key in _AVERAGED if key in row}
    for fixed in combinations({"method": ["retta"]} | omit(row, [*space, *averaged])):
        yield Study(fixed, space, averaged)


def _fitted(study: Study, composer: Composer, builder: Builder) -> Study:
    """With only the settings that its method has, and on domains that it may select on."""
    resources, first = builder.resources, next(study.examples())
    composed = composer.with_rows([study.row(first)]).sweep({})[0]
    own, may_be_oracle = builder.experiment(composed), composed.config["oracle"]
    if not may_be_oracle and not study.averaged.keys() & {"corruption", "domain"}:
        require(
            not resources.data(own.data).natural,
            "This data set has no held-out corruptions. Choose domains to hold out, as in "
            f"domain={own.domains[0].name}; it has {some_of([d.name for d in own.domains])}. To "
            "select on the test domains, add oracle=true, which marks the results.",
        )
        study = replace(study, averaged=study.averaged | {"corruption": ["holdout"]})
    experiments = list(map(builder.experiment, composer.with_rows([study.row(first)]).sweep({})))
    domains = list(dict.fromkeys(domain for each in experiments for domain in each.domains))
    tested = [domain.name for domain in domains if _is_test(domain)]
    if (data := resources.data(own.data)).natural and 1 < len(domains) == len(
        data.domains([ALL], 5)
    ):
        tested = [domain.name for domain in domains]  # as none would be left to test on
    require(
        may_be_oracle or not tested,
        f"Selecting on {some_of(tested, 3)} would be selecting on the test domains. Use "
        f"{'fewer domains' if data.natural else 'corruption=holdout'}, or add "
        "oracle=true, which marks the results as an oracle's.",
    )
    _require_labels(experiments[0], builder)
    uses_rate = own.traits.uses_lr
    has_base = composed.config["method"].get("base") == composed.config["base"]
    idle = ["lr"] * (not uses_rate) + ["base"] * (not has_base)
    kept = {key: value for key, value in composed.choices.items() if not is_under(key, idle)}
    of_file = composer.file_words(composed.choices)
    defaults = omit(composer.options_in(composed.choices), [*idle, *kept, *of_file])
    space = {key: values for key, values in study.space.items() if key in kept}
    fixed = {key: kept[key] for key in study.fixed if key in kept and key != "oracle"}
    is_held_out = not tested and not any(domain.is_natural for domain in domains)
    is_oracle = bool(may_be_oracle and space and not is_held_out)
    return Study(fixed, space, study.averaged, domains, is_oracle, omit(of_file, idle), defaults)


def _is_test(domain: Domain) -> bool:
    """A natural domain that the user names is held out from then on."""
    return not domain.is_natural and domain.name not in (*FAMILIES["Held out"], CLEAN)


def _require_labels(experiment: Experiment, builder: Builder) -> None:
    builder.resources.check(experiment, list(experiment.domains))
    require(
        UNLABELLED not in builder.resources.opener(experiment)(experiment.domains[0]).labels,
        "Settings are chosen by accuracy, and this data has no labels. Tune on data that has some.",
    )
