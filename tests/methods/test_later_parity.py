"""The later methods against traces from their authors' code, with fixed stand-ins for chance."""

from dataclasses import dataclass
from functools import partial
from itertools import count

import pytest
import torch

import retta
from tests.methods.cases import one_norm_quick
from tests.methods.traces import (
    ADAM,
    NESTEROV,
    NORMS,
    PIXELS,
    TOP,
    as_input,
    assert_weights,
    close,
    flip,
    loaded,
    section,
    traced_model,
)


def numbers(shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float64).view(shape)


def step_of(learner):
    return learner.counts["steps"] + 1


def xi(like, generator):
    return (2**0.5 * torch.sin(0.37 * numbers(like.shape[-3:]) ** 2)).expand_as(like)


def cotta(learner, trace, **options):
    with torch.no_grad():
        logits = torch.cat([learner.predict(as_input(batch)) for batch in trace["images"]])
    calls = count()

    def every_tenth(weights, generator):
        places = torch.cat([numbers([p.numel()]) for p in learner.parameters.values()])
        return ((places + step_of(learner)) % 10 != 0).double()

    return retta.CoTTA(
        learner,
        **PIXELS,
        confidence_threshold=float(logits.softmax(1).amax(1).mean()),
        views=4,
        teacher_momentum=0.9,
        augment=lambda pixels, generator: pixels.roll(1 + next(calls) % 4, -1),
        draw=every_tenth,
        **options,
    )


def memo(learner, trace):
    def rolls(pixels, count, generator):
        return torch.stack([pixels.roll(j, -1) for j in range(1, count + 1)])

    return retta.MEMO(learner, **PIXELS, views=4, augment=rolls)


def note(learner, trace):
    inputs = count(1)
    return retta.NOTE(learner, 22, 24, draw=lambda rng: (0.618 * next(inputs) % 1, 0, 0))


def tea(learner, trace):
    def chains(inputs, generator):
        i = torch.arange(len(inputs))
        slots = (20 * step_of(learner) + i) % 48
        starts = torch.sin(0.37 * numbers(inputs.shape[1:]) ** 2 + slots.view(-1, 1, 1, 1))
        return slots, i % 8 == 0, starts

    return retta.TEA(learner, 48, steps=3, draw_chains=chains, draw_noise=xi)


def spa(learner, trace):
    def mask(images, generator):
        frequencies = (torch.arange(32) + 16) % 32 - 16
        is_kept = (frequencies[:, None] + 2 * frequencies + step_of(learner)) % 5 != 0
        return is_kept.double().expand_as(images)

    return retta.SPA(learner, 5, noise_share=0.4, grid=4, draw_mask=mask, draw_noise=xi)


@dataclass
class Sines:
    learner: retta.Learner
    size: int
    population: int

    def ask(self):
        j, n = 1 + numbers([self.population, 1]), numbers([self.size])
        offsets = torch.sin(0.37 * j * n**2 + step_of(self.learner) * n)
        return self.learner.memory.get("centre", 0) + offsets

    def tell(self, candidates, fitness):
        self.learner.memory["centre"] = (-fitness).softmax(0) @ candidates


def foa(learner, trace):
    clean = as_input(trace["source_images"])
    return retta.FOA(learner, clean, population=6, prompt_range=0, search=Sines)


def plainly(method, **options):
    return lambda learner, trace: method(learner, **options)


# Each trace's method, and its learner's options.
CASES = {
    "rotta": (
        plainly(retta.RoTTA, **PIXELS, capacity=22, period=24, teacher_momentum=0.9, augment=flip),
        ADAM,
    ),
    "note": (note, ADAM),
    "cmf": (plainly(retta.CMF, **PIXELS, augment=flip, process_noise=2), NESTEROV),
    "t3a": (plainly(retta.T3A, supports=5), {}),
    "foa": (foa, {}),
    "roid": (plainly(retta.ROID, **PIXELS, augment=flip), NESTEROV),
    "roid_single": (plainly(retta.ROID, **PIXELS, augment=flip, window=16), NESTEROV),
    "cotta": (cotta, NESTEROV | {"adapt": "all"}),
    "cotta_cifar": (partial(cotta, symmetric=False), NESTEROV | {"adapt": "all"}),
    "lame": (plainly(retta.LAME), {}),
    "lame_knn": (plainly(retta.LAME, affinity="knn"), {}),
    "lame_linear": (plainly(retta.LAME, affinity="linear"), {}),
    "lame_symmetric": (plainly(retta.LAME, affinity="knn", symmetric=True), {}),
    "rdumb": (lambda learner, _: retta.RDumb(retta.ETA(learner, max_similarity=0.4), 3), {}),
    "memo": (memo, {"adapt": "all", "optimizer": torch.optim.SGD}),
    "tea": (tea, ADAM),
    "spa": (spa, {}),
    "zerosiam": (plainly(retta.ZeroSiam, projector_rate=5), {}),
    "tent_come": (plainly(retta.Tent, entropy="come"), {}),
    "eta_come": (plainly(retta.ETA, entropy="come", max_similarity=0.4), {}),
    "sar_come": (plainly(retta.SAR, entropy="come", recovery_threshold=0), {}),
    "aea": (plainly(retta.AEA, confidence_threshold=0.9), {}),
}
RECORDED = [
    (key.removesuffix(".logits"), norm)
    for norm in NORMS
    for key in sorted(loaded(f"later_{norm}"))
    if key.endswith(".logits")
]


def test_every_case_has_a_trace():
    assert {name for name, _ in RECORDED} == CASES.keys()


@pytest.mark.parametrize(
    ("name", "norm"),
    one_norm_quick(RECORDED, slow=["memo", "roid_single", "cotta_cifar"]),
)
@pytest.mark.filterwarnings("ignore:BatchNorm takes")
def test_trace(name, norm):
    trace, later = loaded(norm), loaded(f"later_{norm}")
    model, (make, options) = traced_model(norm), CASES[name]
    frozen = TOP[norm] if name == "sar_come" else []
    method = make(retta.Learner(model, float(trace["lr"]), frozen, **options), trace)

    for images, expected in zip(trace["images"], later[f"{name}.logits"], strict=True):
        batches = as_input(images).split(1 if name == "roid_single" else 32)
        close(torch.cat([method(batch) for batch in batches]), expected)

    if not name.startswith("cotta"):  # whose weights were not recorded
        assert_weights(model, norm, section(later, f"{name}.final."))
