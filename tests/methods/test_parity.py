"""Six float64 steps of each method against traces recorded from other implementations."""

from itertools import product

import pytest
import torch

import retta
from tests.methods.cases import one_norm_quick
from tests.methods.traces import (
    NORMS,
    TOP,
    as_input,
    assert_weights,
    close,
    loaded,
    reverse_patches,
    section,
    traced_model,
)

NAMES = ["tent", "eata", "sar", "deyo", "retta", "retta_eq15"]


def sine_directions(inputs, generator):
    n = torch.arange(3072, dtype=torch.float64).view(3, 32, 32)
    return 2**0.5 * torch.sin(0.37 * n**2 + 50 * inputs)


@pytest.mark.parametrize(("name", "norm"), one_norm_quick(product(NAMES, NORMS)))
def test_trace(norm, name):
    trace, model = loaded(norm), traced_model(norm)
    frozen = [] if name in ("tent", "eata") else TOP[norm]
    learner = retta.Learner(model, lr=float(trace["lr"]), frozen=frozen)
    deyo = retta.DeYO(learner, plpd_threshold=0.2, destroy=reverse_patches)
    clean = as_input(trace["source_images"])
    method = {
        "tent": lambda: retta.Tent(learner),
        "eata": lambda: retta.EATA(learner, source_batches=clean, max_similarity=0.4),
        "sar": lambda: retta.SAR(learner),
        "deyo": lambda: deyo,
        "retta": lambda: retta.ReTTA(deyo, estimator="ssm", directions=sine_directions),
        "retta_eq15": lambda: retta.ReTTA(deyo, directions=sine_directions),
    }[name]()

    for step, images in enumerate(trace["images"]):
        close(method(as_input(images)), trace[f"{name}.logits"][step])
        if name.startswith("retta"):
            close(learner.notes["lambda1"], trace[f"{name}.lambda1"][step])

    assert_weights(model, norm, section(trace, f"{name}.final."))
