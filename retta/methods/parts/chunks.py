"""How many inputs go through score matching at once, where they do not depend on one another."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from retta.learner.learner import Learner
from retta.score.estimators import score_matching
from retta.system.hardware import is_out_of_memory

_IMAGE = 3 * 224 * 224
# The rest is for the backward pass's own tensors and the allocator's gaps.
_SHARE_OF_FREE_MEMORY = 0.5


def fixed_size(inputs: Tensor) -> int:
    """Return a size small enough to stay near a CPU's cache, or to fit a small GPU."""
    return max(1, (4 if inputs.is_cpu else 16) * _IMAGE // inputs[0].numel())


@dataclass(frozen=True)
class Chunks:
    """The fewest even chunks that a GPU's free memory holds. A CPU's are small, for its cache."""

    _bytes_per_input: dict[torch.Size, int] = field(default_factory=dict)

    def run(
        self, passes: Callable[[list[int]], Tensor], learner: Learner, inputs: Tensor
    ) -> Tensor:
        """Call `passes` with the chunks' sizes, and again with smaller ones if it runs out."""
        while True:
            count = math.ceil(len(inputs) / self._most(learner, inputs))
            try:
                return passes([(len(inputs) + number) // count for number in range(count)])
            except RuntimeError as error:  # other jobs on this GPU saw the same free memory
                can_shrink = count < len(inputs) and inputs.shape[1:] in self._bytes_per_input
                if not (can_shrink and is_out_of_memory(error)):
                    raise
                self._bytes_per_input[inputs.shape[1:]] *= 2

    def _most(self, learner: Learner, inputs: Tensor) -> int:
        if len(inputs) == 1 or (free := free_memory(inputs.device)) is None:
            return fixed_size(inputs)
        shape = inputs.shape[1:]
        if shape not in self._bytes_per_input:
            self._bytes_per_input[shape] = saved_bytes(learner, inputs[:2]) // 2
        return max(1, int(_SHARE_OF_FREE_MEMORY * free / self._bytes_per_input[shape]))


def free_memory(device: torch.device) -> int | None:
    """Return a GPU's free bytes, with what torch holds but does not use, or else None."""
    if device.type != "cuda":
        return None
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def saved_bytes(learner: Learner, inputs: Tensor) -> int:
    """Measure what a score-matching pass keeps for its backward pass, beside the weights."""
    saved: dict[torch.UntypedStorage, int] = {}

    def note(tensor: Tensor) -> None:
        saved[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()

    with learner.uncounted(), torch.autograd.graph.saved_tensors_hooks(note, torch.as_tensor):
        score_matching(learner.predict, inputs, inputs, fuse=False)
    weights = {parameter.untyped_storage() for parameter in learner.model.parameters()}
    return sum(size for storage, size in saved.items() if storage not in weights)
