"""ReCAP, PTTA, REM, ASR and IMSE against traces from their authors' code."""

import pytest

import retta
from retta import kit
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
    reverse_patches,
    section,
    traced_model,
)


def eta(learner):
    return retta.ETA(learner, max_similarity=0.4)


def recap(learner, norm):
    clean = as_input(loaded(norm)["source_images"])
    return retta.ReCAP(
        learner,
        scale=0.012,
        entropy_threshold=0.5,
        entropy_margin=0.5,
        max_weight=2,
        destroy=reverse_patches,
        source_batches=clean,
        variance_quantile=1,
    )


def ptta_deyo(learner, norm):
    return retta.PTTA(retta.DeYO(learner, destroy=reverse_patches), capacity=36)


def asr(base, norm, penalty):
    start = {"bn": 0.86, "gn": 0.72, "ln": 0.62}[norm]
    return retta.ASR(base, start, level_rate=0.9, kept_share=0.8, reset_slope=2, penalty=penalty)


def imse_retrieval(learner, norm):
    clean = as_input(loaded(norm)["source_images"])
    return retta.IMSE(learner, shift_threshold=0.007, source_batches=clean)


# Each trace's method, and its learner's options.
CASES = {
    "recap": (recap, {}),
    "ptta_eta": (lambda learner, _: retta.PTTA(eta(learner), capacity=36), {}),
    "ptta_deyo": (ptta_deyo, {}),
    "asr_eta": (lambda learner, norm: asr(eta(learner), norm, 500), NESTEROV),
    "asr_roid": (
        lambda learner, norm: asr(retta.ROID(learner, **PIXELS, augment=flip), norm, 5),
        NESTEROV,
    ),
    "rem": (lambda learner, _: retta.REM(learner), ADAM),
    "imse": (lambda learner, _: retta.IMSE(learner), ADAM),
    "imse_retrieval": (imse_retrieval, ADAM),
}
RECORDED = [
    (key.removesuffix(".logits"), norm)
    for norm in NORMS
    for key in sorted(loaded(f"newest_{norm}"))
    if key.endswith(".logits")
]


def test_every_case_has_a_trace():
    assert {name for name, _ in RECORDED} == CASES.keys()


@pytest.mark.parametrize(("name", "norm"), one_norm_quick(RECORDED))
def test_trace(name, norm):
    trace, newest, model = loaded(norm), loaded(f"newest_{norm}"), traced_model(norm)
    make, options = CASES[name]
    frozen = TOP[norm] if name in ("recap", "ptta_deyo", "rem") else []
    lr = float(trace["lr"]) * (20 if name == "asr_eta" else 1)
    learner = retta.Learner(model, lr, frozen, **options)
    method = make(learner, norm)

    for images, expected in zip(trace["images"], newest[f"{name}.logits"], strict=True):
        close(method(as_input(images)), expected)

    final = section(newest, f"{name}.final.")
    assert_weights(model, norm, final)
    close(learner.added(), {key: final[key] for key in final if key.endswith("singular_values")})


@pytest.mark.parametrize("norm", NORMS)
def test_the_measured_variance_is_that_of_the_trace(norm):
    learner, clean = retta.Learner(traced_model(norm)), as_input(loaded(norm)["source_images"])
    close(kit.feature_variance(learner, clean), loaded(f"newest_{norm}")["recap.variance"])
