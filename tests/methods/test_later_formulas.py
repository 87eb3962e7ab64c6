"""The methods beyond the paper's tables, against their formulas."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import retta
from retta.contract import pocket_batches
from retta.errors import InputError
from retta.methods.parts.views import jitter, uniform
from retta.methods.spa import add_noise, mask_low_frequencies
from retta.score.directions import gaussian
from tests.methods.twins import RATE, adapted, descend, gradient, setup, shannon

PIXELS = {"mean": [0.5] * 3, "std": [0.5] * 3}
close = torch.testing.assert_close


def vector(model):
    return parameters_to_vector(adapted(model)).detach()


def symmetric(p, q):
    return -0.5 * (p * q.log() + q * p.log()).sum(1)


def kl(p, q):
    return (p * (p / q).log()).sum(1)


def come(z):
    z = z * z.norm(dim=1, keepdim=True).detach() / z.norm(dim=1, keepdim=True)
    total = z.exp().sum(1, keepdim=True) + 10
    opinion = torch.cat([z.exp() / total, 10 / total], 1) + 1e-7
    return -(opinion * opinion.log()).sum(1)


def test_tent_with_come():
    learner, twin, x = setup()
    retta.Tent(learner, entropy="come")(x)
    close(learner.drift(), -RATE * gradient(come(twin(x)).mean(), twin))


@pytest.mark.parametrize("name", ["eata", "sar", "deyo"])
def test_come_also_filters_and_weights(name):
    learner, twin, x = setup()
    z = twin(x)
    h = come(z)
    margin = h.detach().sort().values[3:5].mean().item()
    kept = h < margin
    assert not kept.equal(shannon(z) < margin)
    options = {"entropy": "come", "entropy_threshold": margin / math.log(10)}
    if name == "eata":
        method, weights = retta.EATA(learner, [x], **options), (margin - h).exp()
    elif name == "sar":
        method, weights = retta.SAR(learner, radius=0, **options), torch.ones(8)
    else:
        method = retta.DeYO(learner, -1, lambda images, generator: images, **options)
        weights = (0.4 * math.log(10) - h).exp() + 1
    method(x)
    close(learner.drift(), -RATE * gradient((weights.detach() * h)[kept].mean(), twin))


def test_zerosiam():
    learner, twin, x = setup()
    method = retta.ZeroSiam(learner, projector_rate=3)
    start = torch.eye(72, dtype=torch.float64) + 0.02 * torch.randn(72, 72)
    learner.parameters["projector"].data.copy_(start)
    close(method(x), twin(x))
    projector = start.clone().requires_grad_()
    t, q = twin(x).softmax(1).detach(), twin.fc(F.linear(twin[:-1](x), projector)).softmax(1)
    loss = (-(q * q.log()).sum(1) + kl(t, q) + kl(q, t)).mean()
    close(learner.drift()[: -72 * 72], -RATE * gradient(loss, twin))
    close(
        learner.parameters["projector"], start - 3 * RATE * torch.autograd.grad(loss, projector)[0]
    )


def test_spa():
    learner, twin, x = setup()
    generator = setup()[0].generator("views")
    close(retta.SPA(learner, projector_rate=5, mask_share=0.2, noise_share=0.4)(x), twin(x))
    projector = torch.eye(72, dtype=torch.float64, requires_grad=True)
    a = torch.full((14, 14), math.sqrt(0.4), dtype=torch.float64, requires_grad=True)
    p, loss = twin(x).softmax(1).detach(), 0
    masked = mask_low_frequencies(x, uniform(x, generator) < 0.2)
    for view in (masked, add_noise(x, a**2, gaussian(x[0], generator))):
        q = twin.fc(F.linear(twin[:-1](view), projector)).softmax(1)
        loss = loss + kl(p, q)[p.amax(1) > q.amax(1)].mean()
    close(learner.drift()[: len(vector(twin))], -RATE * gradient(loss, twin))
    d_projector, d_a = torch.autograd.grad(loss, (projector, a))
    close(learner.parameters["projector"], projector - 5 * RATE * d_projector)
    a = a + d_a
    close(learner.parameters["noise"], (a * (0.4 / a.square().mean()).sqrt()).clamp(-1, 1))


def test_spas_mask_takes_the_central_block_in_mirrored_pairs():
    image = torch.randn(1, 3, 224, 224, dtype=torch.float64)

    def lost(share):
        view = mask_low_frequencies(image, torch.rand_like(image) < share)
        gain = np.fft.fft2(view.numpy()) / np.fft.fft2(image.numpy())
        assert np.allclose(gain, gain.real.round())  # a lone loss would halve its mirror
        return gain.real.round() == 0

    expected = np.zeros((224, 224), bool)
    for u in range(-22, 1):
        for v in range(-22 if u else 0, 22):
            expected[u, v] = expected[-u, -v] = True
    assert (lost(1) == expected).all()
    assert lost(0.2)[0][:, expected].mean() == pytest.approx(0.2, abs=0.03)
    assert (lost(0.2)[0, 0] != lost(0.2)[0, 1]).any()


def test_spas_noise_is_shared_by_the_batch_and_set_per_patch():
    shares, images = torch.zeros(14, 14), torch.full((2, 3, 224, 224), 0.2)
    shares[1, 2] = 0.1
    first, second = add_noise(images, shares, torch.randn_like(images[0]))
    patch = first[:, 16:32, 32:48]
    assert first.equal(second) and (first != 0.2).sum() == patch.numel()
    assert (patch.mean(), patch.std()) == pytest.approx((0.18, 0.1), abs=0.01)


def test_roid():
    learner, twin, x = setup("bn")
    generator, source = setup()[0].generator("views"), vector(twin)
    learner.memory["mean_probabilities"] = mean_p = torch.rand(10).softmax(0).double()
    logits = retta.ROID(learner, **PIXELS)(x)
    z = twin(x)
    p = z.softmax(1)
    raw = torch.stack([1 - p @ mean_p / p.norm(dim=1) / mean_p.norm(), -shannon(z)]).detach()
    d, c = ((row - row.min()) / (row.max() - row.min()) for row in raw)
    kept = d >= d.mean()
    clipped = p[kept].clamp(max=0.99)
    ratio = -(clipped * (clipped / (1 - clipped) + 1e-5).log()).sum(1)
    q = twin(2 * jitter(x[kept] / 2 + 0.5, generator) - 1).softmax(1)
    descend(((3 * d * c).exp()[kept] * (ratio + symmetric(p[kept], q))).sum() / 8, twin)
    close(learner.weights(), 0.99 * vector(twin) + 0.01 * source)
    close(learner.memory["mean_probabilities"], 0.9 * mean_p + 0.1 * p.mean(0))
    s = max(1 / 8, 1 / 10) / p.mean(0).max()
    close(logits, z * (p.mean(0) + s) / (1 + 10 * s))


def test_roid_gathers_single_inputs_into_one_update():
    (singly, twin, x), (at_once, _, _) = setup(), setup()
    method = retta.ROID(singly, **PIXELS, window=8)
    logits = torch.cat([method(image) for image in x.split(1)])
    close(logits[:7], twin(x)[:7])
    at_once.counts["steps"] = 7  # for the same augmentation
    close(logits[7], retta.ROID(at_once, **PIXELS)(x)[7])
    close(singly.drift(), at_once.drift())
    assert singly.counts["updates"] == 1


@pytest.mark.parametrize("doubtful", [False, True])
def test_cotta(doubtful):
    learner, student, x = setup("bn", adapt="all")
    source, teacher = vector(student), copy.deepcopy(student)
    learner.memory["teacher"] = source * (1 + 0.1 * torch.randn_like(source))
    vector_to_parameters(learner.memory["teacher"].clone(), adapted(teacher))
    threshold = student(x).softmax(1).amax(1).mean().item() + (1e-6 if doubtful else -1e-6)
    method = retta.CoTTA(learner, **PIXELS, confidence_threshold=threshold, views=3)
    generator = setup()[0].generator("views")
    views = [2 * jitter(x / 2 + 0.5, generator, "edge", degrade=True) - 1 for _ in range(3)]
    target = (sum(map(teacher, views)) / 3 if doubtful else teacher(x)).detach()
    close(method(x), target)
    descend(symmetric(target.softmax(1), student(x).softmax(1)).mean(), student)
    close(learner.memory["teacher"], 0.999 * vector(teacher) + 0.001 * vector(student))
    restored = (learner.weights() - vector(student)).abs() > 1e-12
    assert not learner.drift()[restored].any()
    assert restored.double().mean() == pytest.approx(0.001, rel=0.3)


def test_jitter_changes_a_whole_batch_alike():
    image = pocket_batches(1)[0][:1, :, :, 4:] / 2 + 0.5
    generator = torch.Generator().manual_seed(0)
    views = torch.stack([jitter(image.repeat(2, 1, 1, 1), generator) for _ in range(8)])
    close(views[:, 0], views[:, 1])
    assert views.shape[2:] == image.shape[1:] and 0 <= views.min() <= views.max() <= 1
    assert len(views[:, 0].flatten(1).unique(dim=0)) == 8


def test_rdumb_is_a_new_eta_in_each_period():
    batches = [batch.double() for batch in pocket_batches(6)]
    method = retta.RDumb(retta.ETA(setup()[0]), period=3)
    for period in (batches[:3], batches[3:]):
        fresh = retta.ETA(setup()[0])
        assert all(method(batch).equal(fresh(batch)) for batch in period)
        assert fresh.learner.drift().any()


@pytest.mark.parametrize("affinity", ["knn", "rbf", "linear"])
def test_lame_reaches_its_fixed_point(affinity):
    learner, twin, x = setup("bn")
    y = retta.LAME(learner, affinity, neighbours=3)(x).exp()
    h = F.normalize(twin.eval()[:-1](x)).detach()
    distances = (h[:, None] - h).norm(dim=2)
    ranked = distances.sort().values
    matrix = {
        "knn": ((distances > 0) & (distances <= ranked[:, 3:4])).double(),
        "rbf": (-(distances**2) / (2 * ranked[:, 2].mean() ** 2)).exp(),
        "linear": h @ h.T,
    }[affinity]
    p = expected = twin(x).softmax(1) + 1e-10
    for _ in range(100):
        expected = F.normalize(p * (matrix @ expected).exp(), p=1)
    close(y, expected, atol=1e-5, rtol=0)
    assert (y - p).abs().max() > 0.01


@pytest.mark.parametrize("method", [retta.AEA, retta.LAME, retta.SPA, retta.ZeroSiam, retta.T3A])
def test_a_model_that_goes_on_after_its_last_dense_layer_is_refused(method):
    _, twin, x = setup()
    with pytest.raises(InputError, match="straight from its last"):
        method(retta.Learner(nn.Sequential(twin, nn.Tanh())))(x)
