"""Every method with settings that make it quick, and the tiers in which its cases run."""

from functools import partial

import pytest
import torch

import retta
from retta.contract import pocket_batches, pocket_network
from tests.methods.traces import PIXELS


def learner_for(norm, **options):
    return retta.Learner(pocket_network(norm).eval(), lr=1e-2, **options)


def clean_batches():
    return pocket_batches(2, corruption="none")


def one_norm_quick(cases, slow=()):
    """Mark pairs of a name and a norm as slow, but for one pair of each name that is not `slow`.

    The names take the norms in turn, so that the quick tier has all three.
    """
    norms_of = {}
    for name, norm in cases:
        norms_of.setdefault(name, []).append(norm)
    return [
        pytest.param(name, norm, marks=() if is_quick and name not in slow else pytest.mark.slow)
        for turn, (name, norms) in enumerate(norms_of.items())
        for norm in norms
        for is_quick in [norm == norms[turn % len(norms)]]
    ]


BASES = {
    "filter": retta.EntropyFilter,
    "eta": partial(retta.ETA, max_similarity=0.8),
    "eata": lambda learner, **options: retta.EATA(
        learner, clean_batches(), max_similarity=0.8, **options
    ),
    "sar": retta.SAR,
    "deyo": retta.DeYO,
}


def on(base, **options):
    return lambda learner: retta.ReTTA(BASES[base](learner), **options)


METHODS = {
    "source": retta.Source,
    "tent": retta.Tent,
    **BASES,
    **{f"retta_{base}": on(base) for base in ("eata", "sar", "deyo", "filter")},
    "retta_ssm": on("deyo", estimator="ssm", chunk=3),
    "memo": partial(retta.MEMO, **PIXELS, views=2),
    "tea": partial(retta.TEA, steps=2, buffer_size=12),
    "aea": retta.AEA,
    "lame": retta.LAME,
    "cotta": partial(retta.CoTTA, **PIXELS, confidence_threshold=0.85, views=2),
    "rdumb": lambda learner: retta.RDumb(BASES["eta"](learner), period=3),
    "roid": partial(retta.ROID, **PIXELS, window=2),
    "cmf": partial(retta.CMF, **PIXELS, window=2),
    "rotta": partial(retta.RoTTA, **PIXELS, capacity=6, period=5),
    "t3a": partial(retta.T3A, supports=2),
    "tda": partial(retta.TDA, **PIXELS, views=2),
    "zero": partial(retta.ZERO, **PIXELS, views=2, augmix=True),
    "retta_tent": lambda learner: retta.ReTTA(retta.Tent(learner)),
    "retta_roid": lambda learner: retta.ReTTA(retta.ROID(learner, **PIXELS, window=2)),
    "spa": retta.SPA,
    "zerosiam": retta.ZeroSiam,
    "recap": lambda learner: retta.ReCAP(learner, scale=None, source_batches=clean_batches()),
    "ptta": lambda learner: retta.PTTA(BASES["deyo"](learner), capacity=6),
    "ptta_sar": lambda learner: retta.PTTA(retta.SAR(learner), capacity=6, partners=2),
    "asr": lambda learner: retta.ASR(BASES["eta"](learner), start_level=0.7, reset_slope=0.2),
    "asr_roid": lambda learner: retta.ASR(retta.ROID(learner, **PIXELS, window=2), start_level=0.7),
    "tent_come": partial(retta.Tent, entropy="come"),
    **{f"{base}_come": partial(BASES[base], entropy="come") for base in ("eata", "sar", "deyo")},
}
# Those that do not run on every model.
PARTICULAR = {
    "norm": retta.Norm,
    "note": partial(retta.NOTE, capacity=6, period=5),
    "foa": lambda learner: retta.FOA(learner, clean_batches(), 8, tokens=1, population=6),
    "rem": retta.REM,
    "imse": lambda learner: retta.IMSE(
        learner, shift_threshold=1e-3, source_batches=clean_batches()
    ),
}
ONLY_NORM = {"norm": "bn", "note": "bn", "foa": "ln", "rem": "ln", "imse": "ln"}
LEARNERS = {
    "memo": {"adapt": "all", "optimizer": torch.optim.AdamW},
    "tea": {"optimizer": torch.optim.Adam},
    "cotta": {"adapt": "all"},
}
