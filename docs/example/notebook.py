"""Compare a home-made method with two built-in ones, offline, and plot the result."""

from dataclasses import dataclass

from torch import Tensor

import retta
from retta import kit


@dataclass(frozen=True)
class Diverse(retta.Method):
    """Be sure about each image, but keep the batch's answers spread over the classes."""

    learner: retta.Learner
    spread: float = 1.0

    def step(self, inputs: Tensor) -> Tensor:
        logits = self.learner.predict(inputs)
        loss = kit.entropy(logits).mean() - self.spread * kit.marginal_entropy(logits)
        self.learner.descend(self.learner.gradient(loss, len(inputs)))
        return logits


# Source is the model as it was trained. A second run finds its results in `output`.
frame = retta.evaluate(
    "method=source,tent",
    "corruption=[snow,impulse_noise]",
    "samples=192",
    method=Diverse,
    output="results/runs/notebook",
)

accuracy = frame.pivot_table("accuracy", index="domain", columns="label")
print(accuracy.round(1))
axes = accuracy.plot.bar(ylabel="Accuracy (%)", rot=0)
axes.figure.savefig("results/runs/notebook/accuracy.png")
