"""Yuan et al., TEA: Test-time Energy Adaptation, CVPR 2024."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from retta.errors import require_count, require_range
from retta.learner.learner import Learner
from retta.learner.losses import energy
from retta.methods.method import Method
from retta.score.directions import Directions, gaussian
from retta.score.estimators import langevin

Chains = tuple[Tensor, Tensor, Tensor]  # for each input a slot, whether it restarts, and from where


@dataclass(frozen=True)
class TEA(Method):
    """Lower the energy of the batch and raise that of the model's own samples, then predict.

    The paper's optimizer is Adam: `Learner(model, lr=1e-3, optimizer=torch.optim.Adam)`.

    Args:
        buffer_size: how many Langevin chains are kept. A chain takes memory once it is first drawn.
        restart_share: the chance that a drawn chain starts again from noise.
        steps, step_size, noise: of the Langevin sampler.
        draw_chains, draw_noise: map a batch and a generator to its chains, and to the sampler's
            noise. None draws them as the paper does.
    """

    learner: Learner
    buffer_size: int = 10_000
    restart_share: float = 0.05
    steps: int = 20
    step_size: float = 0.1
    noise: float = 0.01
    draw_chains: Callable[[Tensor, torch.Generator], Chains] | None = None
    draw_noise: Directions | None = None

    defaults_from = "tea"

    def __post_init__(self) -> None:
        require_count("buffer_size", self.buffer_size)
        require_count("steps", self.steps, 0)
        require_range("restart_share", self.restart_share, 0, 1)
        require_range("step_size", self.step_size, 0)
        require_range("noise", self.noise, 0)

    @property
    def needs_images(self) -> bool:
        return True

    def check_inputs(self, inputs: Tensor) -> None:
        """Accept any shape: the sampler makes signals as it makes images."""

    def step(self, inputs: Tensor) -> Tensor:
        learner, generator = self.learner, self.learner.generator("chains")
        chains, starts = self._draw(inputs, generator)
        sampler = self.steps, self.step_size, self.noise, self.draw_noise or gaussian
        samples = langevin(learner.predict, starts, generator, *sampler)
        learner.counts["backward"] += self.steps * len(inputs)
        loss = energy(learner.predict(inputs)).mean() - energy(learner.predict(samples)).mean()
        if learner.descend(learner.gradient(loss, 2 * len(inputs))):
            learner.memory |= {name: x.clone() for name, x in zip(chains, samples, strict=True)}
        with torch.no_grad():
            return learner.predict(inputs)

    def _draw(self, inputs: Tensor, generator: torch.Generator) -> tuple[list[str], Tensor]:
        """Draw the chains and their starts. One that was never drawn gets its noise now."""
        slots, restarts, starts = (self.draw_chains or self._at_random)(inputs, generator)
        chains = [f"chain_{slot}" for slot in slots.tolist()]
        for start, name, restart in zip(starts, chains, restarts.tolist(), strict=True):
            stored = self.learner.memory.get(name)
            if not restart and stored is not None and stored.shape == start.shape:
                start.copy_(stored)
        return chains, starts

    def _at_random(self, inputs: Tensor, generator: torch.Generator) -> Chains:
        count, device = len(inputs), inputs.device
        slots = torch.randint(self.buffer_size, (count,), generator=generator, device=device)
        restarts = torch.rand(count, generator=generator, device=device) < self.restart_share
        return slots, restarts, inputs.new_empty(inputs.shape).uniform_(-1, 1, generator=generator)
