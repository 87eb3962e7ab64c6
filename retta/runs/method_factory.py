"""How to build a method, and its learner, on any model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from torch import nn

from retta.errors import require
from retta.learner.learner import Learner
from retta.learner.norms import top_layers
from retta.methods.method import Method
from retta.score.fusion import Fuse
from retta.system.calls import FROM_SOURCE, open_parameters

Supplies = dict[str, Callable[[], Any]]  # each is worked out only if a method declares it


@dataclass(frozen=True)
class MethodFactory:
    makers: Sequence[Callable[..., Method]]  # the first takes the learner, each next the one before
    make_learner: Callable[..., Learner] = Learner  # of the network and `frozen`
    frozen: Sequence[str] | None = ()  # None for the network's top layers
    source_samples: int | None = None  # how many clean inputs it demands
    most_source_samples: int | None = None  # how many it reads, if there are so many
    without_source: str = ""  # advice for a user who has none
    fuse: Fuse = False  # what a maker that compiles score matching was told

    @property
    def needs_source(self) -> bool:
        demands = any(p.name in FROM_SOURCE and p.default is p.empty for p in self._parameters)
        return demands or bool(self.source_samples or self.most_source_samples)

    def takes(self, supply: str) -> bool:
        return any(parameter.name == supply for parameter in self._parameters)

    def learner(self, network: nn.Module, fixed_layers: Sequence[str] = ()) -> Learner:
        frozen = top_layers(network) if self.frozen is None else self.frozen
        return self.make_learner(network, frozen=[*frozen, *fixed_layers])

    def method(self, learner: Learner, supplies: Supplies) -> Method:
        made: Any = learner
        for make in self.makers:
            declared = open_parameters(make)
            made = make(made, **{name: supplies[name]() for name in supplies if name in declared})
            require(
                isinstance(made, Method),
                f"The method must be a subclass of retta.Method, not {type(made).__name__}.",
            )
        require(
            getattr(made, "learner", None) is learner,
            "The method must keep the learner that it is given, as its attribute `learner`.",
        )
        return made

    @property
    def _parameters(self) -> list[Parameter]:
        return [each for make in self.makers for each in open_parameters(make).values()]
