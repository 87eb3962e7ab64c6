"""SPA, ICML 2025: predictions on degraded views learn from the prediction on the image."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from retta.errors import require_count, require_range
from retta.learner.learner import Learner
from retta.learner.losses import divergence
from retta.methods.method import Method
from retta.methods.parts.head import add_projector, predict_with_features, projected_logits
from retta.methods.parts.views import uniform
from retta.score.directions import gaussian


@dataclass(frozen=True)
class SPA(Method):
    """Descend KL(p‖q) for two degraded views, wherever the view is the less confident.

    One view loses low frequencies. The other gains noise, whose share a² in each patch ascends
    the same loss. Only the views go through the learned linear map P.

    Args:
        projector_rate: P's learning rate, as a multiple of the learner's.
        mask_share: m, the chance that a low frequency is lost.
        noise_share: γ, the mean of a².
        grid: the patches along each side. None is 14, which makes them 16 pixels of 224.
        draw_mask: maps images and a generator to a number in [0, 1) for each frequency. A low one
            is lost if its number is below `mask_share`.
        draw_noise: maps one image and a generator to the noise, which the whole batch shares.
    """

    learner: Learner
    projector_rate: float = 10.0
    mask_share: float = 0.1
    noise_share: float = 0.1
    grid: int | None = None
    draw_mask: Callable[[Tensor, torch.Generator], Tensor] = uniform
    draw_noise: Callable[[Tensor, torch.Generator], Tensor] = gaussian

    defaults_from = "spa"

    def __post_init__(self) -> None:
        require_range("projector_rate", self.projector_rate, 0)
        require_range("mask_share", self.mask_share, 0, 1)
        require_range("noise_share", self.noise_share, 1e-6, 1)
        grid = 14 if self.grid is None else self.grid
        require_count("grid", grid)
        add_projector(self.learner, self.projector_rate)
        a = self.learner.parameters["projector"].new_full([grid, grid], self.noise_share**0.5)
        self.learner.add_parameter("noise", a, lr=1.0, maximize=True)

    @property
    def needs_images(self) -> bool:
        return True

    def step(self, inputs: Tensor) -> Tensor:
        learner, generator = self.learner, self.learner.generator("views")
        a = learner.parameters["noise"]
        with torch.no_grad():
            logits = learner.predict(inputs)
        masked = mask_low_frequencies(inputs, self.draw_mask(inputs, generator) < self.mask_share)
        views = masked, add_noise(inputs, a**2, self.draw_noise(inputs[0], generator))
        gradients, weaker = zip(*(self._pull(view, logits) for view in views), strict=True)
        kept = learner.select(weaker[0] | weaker[1])
        if len(kept) and learner.descend(gradients[0] + gradients[1]):
            with torch.no_grad():
                a.mul_((self.noise_share / a.square().mean()).sqrt()).clamp_(-1, 1)
        return logits

    def _pull(self, view: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return one view's gradient, and the inputs that it comes from."""
        q = projected_logits(self.learner, predict_with_features(self.learner, view)[1])
        weaker = logits.softmax(1).amax(1) > q.softmax(1).amax(1)
        loss = (weaker * divergence(logits, q)).sum() / weaker.sum().clamp(min=1)
        return self.learner.gradient(loss, len(view)), weaker


def mask_low_frequencies(images: Tensor, drawn: Tensor) -> Tensor:
    """Remove the drawn frequencies up to a tenth of the side, in mirrored pairs."""
    (height, width), device = images.shape[2:], images.device
    u, v = ((torch.arange(n, device=device) + n // 2) % n - n // 2 for n in (height, width))
    u = u[:, None]
    low = (u >= -(height // 10)) & (v >= -(width // 10)) & (v < width // 10)
    one_of_each_pair = (u < 0) | ((u == 0) & (v >= 0))
    lost = drawn & low & one_of_each_pair
    lost = lost | lost.flip(2, 3).roll((1, 1), (2, 3))
    return torch.fft.ifft2(torch.fft.fft2(images) * ~lost).real


def add_noise(images: Tensor, shares: Tensor, noise: Tensor) -> Tensor:
    share = F.interpolate(shares[None, None], images.shape[2:], mode="nearest-exact")
    return ((1 - share) * images + share * noise).clamp(-1, 1)
