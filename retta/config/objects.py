"""Objects given from Python, which an experiment has in place of the parts that words name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from retta.config.job_configs import Options
from retta.config.overrides import Grid
from retta.config.settings import name_of
from retta.config.trees import is_under
from retta.config.user_methods import Option
from retta.errors import require
from retta.learner.wrappers import unwrapped
from retta.methods.method import Method

_KEPT_BESIDE = {  # the keys that still mean something beside each keyword
    "model": (
        *("model.input", "model.normalization", "model.output"),
        *("model.lr", "model.top_layers", "model.name"),
    ),
    "data": ("data.name", "data.clean"),
}


@dataclass(frozen=True, eq=False)
class UserObjects:
    """The keywords of `retta.evaluate`. One experiment has at most one `method`."""

    model: nn.Module | None = None
    method: Any = None
    data: Any = None
    order: Any = None
    schedule: Any = None
    metrics: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        require(
            self.model is None or isinstance(self.model, nn.Module),
            'The keyword model takes a torch.nn.Module. Name a model by a word: "model=vit_b_ln".',
        )
        for make in self.methods.values():
            require(
                callable(make) and not isinstance(make, Method),
                "The keyword method takes a function from a learner to a method, such as "
                'retta.Tent or lambda learner: Mine(learner). Name one by a word: "method=tent".',
            )
        require(
            not isinstance(self.data, str),
            'The keyword data takes Datasets. Name a data set by words: "data=pacs".',
        )
        require(
            isinstance(self.metrics or {}, Mapping),
            'Give each metric a name, as in metrics={"brier": Brier}.',
        )

    @property
    def given(self) -> dict[str, Any]:
        return {keyword: value for keyword, value in vars(self).items() if value is not None}

    @property
    def methods(self) -> Mapping[str | None, Any]:
        if self.method is None:
            return {}
        return self.method if isinstance(self.method, Mapping) else {None: self.method}

    @property
    def of_scenario(self) -> dict[str, Any]:
        return {key: value for key, value in self.given.items() if key in ("order", "schedule")}

    def options(self) -> Options:
        """Return the options that stand for the model and the data, and hold their settings."""
        options = {}
        if self.model is not None:
            name = type(unwrapped(self.model)).__name__
            names = {"_target_": name_of(type(self.model)), "name": name}
            options["model", "custom"] = Option("custom", lambda node: node | names)
        if self.data is not None:
            keys = {"name": "datasets", "clean": None}
            options["data", "datasets"] = Option("pocket", lambda node: keys)
        return options

    def choosing_options(self, typed: Grid) -> Grid:
        """Return the typed settings with a choice of those options."""
        chosen = {group: [name] for group, name in self.options()}
        for key in typed:
            for group in chosen:
                require(
                    not is_under(key, [group]) or is_under(key, _KEPT_BESIDE[group]),
                    f"The word {key}= and the keyword {group} both choose the {group}. Give one.",
                )
        usual = {} if self.data is None else {"corruption": ["none"]}
        return usual | typed | chosen

    def unused_settings(self) -> dict[str, str]:
        keys = [f"metrics.{name}" for name in self.metrics or ()]
        keys += [f"scenario.{keyword}" for keyword in self.of_scenario]
        return dict.fromkeys(keys, "an object that is given by keyword takes its place.")


NO_OBJECTS = UserObjects()
