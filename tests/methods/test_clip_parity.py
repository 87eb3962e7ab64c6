"""CLIP as a classifier, and its own methods, against traces from their authors' code."""

import json
from functools import cache, partial

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import retta
from retta.contract import Contract
from tests.methods.traces import TRACES, as_input, section

open_clip = pytest.importorskip("open_clip")
TRACE = load_file(TRACES / "clip.safetensors")
IMAGES = as_input(load_file(TRACES / "ln.safetensors")["images"]).flatten(0, 1)
NAMES = "t-shirt,trouser,pullover,dress,coat,sandal,shirt,sneaker,bag,ankle boot"
PIXELS = {"mean": [0.5] * 3, "std": [0.5] * 3}
ADAMW = partial(torch.optim.AdamW, weight_decay=0.01)
close = partial(torch.testing.assert_close, rtol=0, atol=1e-8)
# The first images are quick, and `make test-all` follows the whole stream.
lengths = pytest.mark.parametrize("length", [8, pytest.param(192, marks=pytest.mark.slow)])


def traced_clip(dtype=torch.float64):
    with safe_open(TRACES / "clip.safetensors", "pt") as file:
        clip = open_clip.CLIP(**json.loads(file.metadata()["model_cfg"])).to(dtype)
    table = torch.zeros_like(clip.token_embedding.weight)
    table[TRACE["token_ids"]] = TRACE["token_rows"].to(dtype)
    clip.load_state_dict(section(TRACE, "weights.") | {"token_embedding.weight": table})
    return clip


@cache
def model_with(templates="single"):
    return retta.ZeroShot(traced_clip(), NAMES.split(","), templates)


def learner_with(templates="single"):
    return retta.Learner(model_with(templates), 5e-3, adapt="none", optimizer=ADAMW)


def rolls(image, count, size, generator):
    def view(j):
        shifts = (j // 2 + 2) % 4 - 2, (j // 8 + 4) % 8 - 4
        return (image.flip(2) if j % 2 else image).roll(shifts, (1, 2))

    return torch.stack([view(j) for j in range(1, count + 1)])


@pytest.mark.parametrize(
    ("name", "templates"), [("zero_shot", "single"), ("ensemble", "ensemble7")]
)
def test_zero_shot(name, templates):
    close(model_with(templates).head.text, TRACE[f"{name}.text"])
    close(retta.Source(learner_with(templates))(IMAGES), TRACE[f"{name}.logits"])


@lengths
@pytest.mark.parametrize(("name", "steps"), [("tpt", 1), ("tpt3", 3)])
def test_tpt(name, steps, length):
    expected = TRACE[f"{name}.logits"][:length]
    close(retta.TPT(learner_with(), augment=rolls, steps=steps)(IMAGES[: len(expected)]), expected)


@lengths
@pytest.mark.parametrize(("name", "views"), [("tda", 1), ("tda_views", 64)])
def test_tda(name, views, length):
    method = retta.TDA(learner_with("ensemble7"), views=views, augment=rolls)
    logits = torch.cat([method(batch) for batch in IMAGES[:length].split(5)])
    close(logits, TRACE[f"{name}.logits"][:length])
    for part in ("positive", "negative") if length == len(IMAGES) else ():
        held = TRACE[f"{name}.{part}"]
        entropies = TRACE[f"{name}.entropy"][held].where(held >= 0, torch.inf)
        close(method.learner.memory[f"{part}_entropy"].sort().values, entropies)


@lengths
@pytest.mark.parametrize(
    ("name", "templates"), [("zero", "single"), ("zero_ensemble", "ensemble7")]
)
def test_zero(name, templates, length):
    votes = retta.ZERO(learner_with(templates), augment=rolls)(IMAGES[:length]).exp()
    close(votes, TRACE[f"{name}.votes"][:length].double())


class TestTPT(Contract):
    norms, adapts = ["ln"], False

    def fresh(self, norm):
        return self.method(self.learner(None, ()))

    def learner(self, model, frozen):
        model = retta.ZeroShot(traced_clip(torch.float32), NAMES.split(","))
        return retta.Learner(model, 5e-3, adapt="none", optimizer=ADAMW)

    def method(self, learner):
        return retta.TPT(learner, **PIXELS, views=3, share=0.7)

    test_dropout_stays_off_and_the_model_as_it_was = None  # which wraps a pocket model
