"""One step of a method against its paper's formulas, written out again with stock autograd."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import retta
from retta.contract import pocket_batches
from retta.errors import InputError
from retta.methods.parts.augmix import augmix
from retta.methods.parts.views import shuffle_patches
from retta.score import reference
from tests.methods.twins import RATE, adapted, descend, gradient, setup, shannon


def fixed_directions(inputs, generator):
    return torch.sin(100 * inputs + torch.arange(32))


def sliced_retta(base, directions=fixed_directions, **options):
    """ReTTA with Equation 14, which is the reference's loss."""
    return retta.ReTTA(base, estimator="ssm", directions=directions, **options)


@pytest.mark.parametrize("norm", ["bn", "gn"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"chunk": 3},
        {"tcc": False, "lambda1": 0.5},
        {"ssm": False, "lambda2": 3.0},
        {"lambda1": 1, "fade_below": 15},
        {"balance": "match_norm", "ssm_fraction": 0.25},
    ],
    ids=str,
)
def test_retta(norm, options):
    learner, twin, x = setup(norm)
    z = twin(x)
    threshold = shannon(z).quantile(0.7).item()
    base = retta.EntropyFilter(learner, entropy_threshold=threshold / math.log(10))
    sliced_retta(base, **options)(x)

    kept = shannon(z) < threshold
    g_h = gradient(shannon(z[kept]).mean(), twin)
    g_tcc = gradient(-z[kept].log_softmax(1).amax(1).mean(), twin)
    g_ssm = gradient(reference.score_matching(twin, x[kept], fixed_directions(x[kept], None)), twin)
    alpha = ((g_ssm - g_h) @ g_ssm / (g_h - g_ssm).square().sum()).clamp(0, 1)
    lambda1 = options.get("lambda1", ((1 - alpha) / alpha).clamp(0, 1))
    if "balance" in options:
        lambda1 = 0.25 * g_h.norm() / g_ssm.norm()
    lambda1 *= options.get("ssm", True) * (0.5 if "fade_below" in options else 1)  # (8-1)/(15-1)
    lambda2 = options.get("lambda2", 1) * options.get("tcc", True)
    torch.testing.assert_close(learner.drift(), -RATE * (g_h + lambda2 * g_tcc + lambda1 * g_ssm))
    share = float(learner.notes.get("ssm_share", 0))
    assert share == pytest.approx(float(lambda1 * g_ssm.norm() / g_h.norm()))


@pytest.mark.parametrize("norm", ["bn", "gn", "ln"])
def test_whole_retta_steps_with_a_fixed_lambda1(norm):
    """On ETA, with momentum, against nested autograd."""
    threshold = 0.4 if norm == "bn" else 0.05  # so that some inputs are kept and some are not
    lambda1, margin, batches = 0.002, threshold * math.log(10), pocket_batches(3, size=6)
    learner, twin, _ = setup(norm)
    base = retta.ETA(learner, entropy_threshold=threshold, max_similarity=2)
    method = sliced_retta(base, lambda1=lambda1)
    optimizer, dropped = torch.optim.SGD(adapted(twin), RATE, momentum=0.9), 0
    for x in (batch.double().contiguous() for batch in batches):
        z = twin(x)
        h = shannon(z)
        kept = h < margin
        dropped += (~kept).sum()
        fit = ((margin - h.detach()).exp() * h - z.log_softmax(1).amax(1))[kept].mean()
        ssm = lambda1 * reference.score_matching(twin, x[kept], fixed_directions(x[kept], None))
        assert 0.05 < gradient(ssm, twin).norm() / gradient(fit, twin).norm() < 20  # both matter
        optimizer.zero_grad()
        (fit + ssm).backward()
        optimizer.step()
        torch.testing.assert_close(method(x), z, rtol=0, atol=1e-9)
        expected = nn.utils.parameters_to_vector(adapted(twin))
        torch.testing.assert_close(learner.weights(), expected, rtol=0, atol=1e-9)
    assert dropped


@pytest.mark.parametrize("norm", ["bn", "gn"])
@pytest.mark.parametrize("base", ["tent", "roid"])
def test_retta_adds_its_two_terms_to_a_bases_own_loss(base, norm):
    def make(learner):
        if base == "tent":
            return retta.Tent(learner)
        return retta.ROID(learner, [0.5] * 3, [0.5] * 3, source_pull=0)

    (learner, twin, x), alone, kept = setup(norm), setup(norm)[0], []
    make(alone)(x)

    def directions(inputs, generator):
        kept.extend(i for i in range(len(x)) if any(x[i].equal(own) for own in inputs))
        return fixed_directions(inputs, generator)

    sliced_retta(make(learner), directions, lambda1=0.002)(x)
    assert (len(kept) == len(x)) == (base == "tent")
    ssm = reference.score_matching(twin, x[kept], fixed_directions(x[kept], None))
    added = 0.002 * ssm - twin(x).log_softmax(1).amax(1)[kept].mean()
    expected = alone.drift() - RATE * gradient(added, twin)
    torch.testing.assert_close(learner.drift(), expected, rtol=0, atol=1e-9)


def test_fading_leaves_no_score_matching_at_batch_size_1():
    (faded, _, x), (without, _, _) = setup(), setup()
    retta.ReTTA(retta.EntropyFilter(faded, 1), lambda1=1, fade_below=8)(x[:1])
    retta.ReTTA(retta.EntropyFilter(without, 1), ssm=False)(x[:1])
    assert faded.drift().any()
    assert faded.drift().equal(without.drift())


def test_retta_on_sar_takes_every_term_uphill():
    learner, twin, x = setup("bn")
    sliced_retta(retta.SAR(learner, 1, recovery_threshold=0), lambda1=0.1)(x)
    uphill = gradient(shannon(twin(x)).mean(), twin)
    here = nn.utils.parameters_to_vector(adapted(twin))
    nn.utils.vector_to_parameters(here + 0.05 * uphill / uphill.norm(), adapted(twin))
    z = twin(x)
    loss = (shannon(z) - z.log_softmax(1).amax(1)).mean()
    loss = loss + 0.1 * reference.score_matching(twin, x, fixed_directions(x, None))
    torch.testing.assert_close(learner.drift(), -RATE * gradient(loss, twin))


@pytest.mark.parametrize("full", [False, True])
def test_sar_recovers_the_weights_and_on_request_everything(full):
    learner, _, x = setup()
    retta.SAR(learner, recovery_threshold=1, full_recovery=full)(x)
    assert learner.counts["recoveries"] == 1
    assert not learner.drift().any()
    assert bool(learner.memory) == bool(learner.optimizer.state) == (not full)


def test_retta_sees_the_same_patch_shuffles_as_deyo():
    draws = []

    def destroy(images, generator):
        draws.append(torch.rand(1, generator=generator).item())
        return images.flip(2)

    for wrap in (retta.ReTTA, lambda base: base):
        method = wrap(retta.DeYO(setup()[0], plpd_threshold=-1, destroy=destroy))
        for batch in pocket_batches(2):
            method(batch.double())
    assert draws[:2] == draws[2:]
    assert draws[0] != draws[1]


def test_patches_are_permuted_whole_and_apart_for_each_image():
    image = torch.arange(3 * 8 * 12.0).view(1, 3, 8, 12)
    shuffled = shuffle_patches(image.expand(2, -1, -1, -1), torch.Generator().manual_seed(0))

    def patches(x):
        return sorted(F.unfold(x, (2, 3), stride=(2, 3)).T.tolist())

    assert patches(shuffled[0]) == patches(shuffled[1]) == patches(image[0])
    assert not shuffled[0].equal(shuffled[1])
    assert shuffle_patches(torch.rand(1, 3, 30, 30), torch.Generator()).shape == (1, 3, 30, 30)


def test_eata_without_clean_data_offers_eta():
    with pytest.raises(InputError, match="use ETA"):
        retta.EATA(setup()[0])


def test_online_methods_predict_before_they_update():
    slow, fast = (retta.Tent(retta.Learner(setup()[1].float(), lr)) for lr in (0, 0.1))
    first, second = pocket_batches(2)
    assert slow(first).equal(fast(first))
    assert not slow(second).equal(fast(second))


def test_aea():
    learner, twin, x = setup()
    retta.AEA(learner)(x)
    z = twin(x)
    energies = -z.logsumexp(1)
    target = energies.detach().sort().values[:4].mean()
    products = twin.fc.weight @ twin.fc.weight.T
    cosine_terms = [
        math.exp(p.max().item() - 0.99) * (1 - F.cosine_similarity(row, products[p.argmax()], 0))
        for row, p in zip(z, z.softmax(1), strict=True)
        if p.max() >= 0.99
    ]
    assert 0 < len(cosine_terms) < len(x)
    loss = shannon(z).mean() + (1 + (energies - target).exp()).log().mean()
    loss = loss + 25 * sum(cosine_terms) / len(cosine_terms)
    torch.testing.assert_close(learner.drift(), -RATE * gradient(loss, twin))


def test_tea():
    learner, twin, x = setup("bn", optimizer=torch.optim.SGD)
    start = torch.rand_like(x[0])
    learner.memory["chain_0"] = start
    logits = retta.TEA(learner, buffer_size=1, restart_share=0, steps=3, noise=0)(x)
    samples = start.expand_as(x)
    for _ in range(3):
        samples = samples.detach().requires_grad_()
        samples = samples + 0.1 * torch.autograd.grad(twin(samples).logsumexp(1).sum(), samples)[0]
    descend(twin(samples.detach()).logsumexp(1).mean() - twin(x).logsumexp(1).mean(), twin)
    torch.testing.assert_close(logits, twin(x))
    torch.testing.assert_close(learner.memory["chain_0"], samples[-1])


def test_teas_buffer_grows_only_as_it_is_drawn():
    learner, _, x = setup()
    retta.TEA(learner, steps=0)(x)
    assert sum(chain.numel() for chain in learner.memory.values()) == x.numel()
    assert all(0.9 < chain.abs().max() <= 1 for chain in learner.memory.values())


class BlendedNorm(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        layer, constant = self.layer, x.detach()
        mean = (16 * layer.running_mean + constant.mean((0, 2, 3))) / 17
        var = (16 * layer.running_var + constant.var((0, 2, 3))) / 17
        return F.batch_norm(x, mean, var, layer.weight, layer.bias)


@pytest.mark.parametrize("norm", ["bn", "ln"])
def test_memo(norm):
    learner, twin, x = setup(norm, adapt="all", optimizer=torch.optim.SGD)
    for module in list(twin.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.BatchNorm2d):
                setattr(module, name, BlendedNorm(child))
    generator = setup(norm)[0].generator("views")
    logits = retta.MEMO(learner, [0.5] * 3, [0.5] * 3, views=4)(x[:2])
    for image, result in zip(x[:2], logits, strict=True):
        model = copy.deepcopy(twin)
        mean = model(2 * augmix(image / 2 + 0.5, 4, generator) - 1).softmax(1).mean(0)
        descend(-(mean * mean.log()).sum(), model)
        torch.testing.assert_close(result, model(image[None])[0])
        assert not torch.allclose(result, twin(image[None])[0])


def test_memos_views_are_varied_seeded_images():
    image = pocket_batches(1)[0][0] / 2 + 0.5
    views, again = (augmix(image, 16, torch.Generator().manual_seed(1)) for _ in range(2))
    assert views.equal(again)
    assert 0 <= views.min() <= views.max() <= 1 + 1e-6
    assert len(views.flatten(1).unique(dim=0)) == 16
