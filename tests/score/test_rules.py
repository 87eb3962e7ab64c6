"""Single operations on jets against finite differences, and those that must be refused."""

import pytest
import torch
import torch.nn.functional as F

import retta
import retta.score.rules  # files the rules
from retta.score.jet import Jet, UnsupportedOperation

MASK = torch.tensor([True, True, False, True])
CONSTANT = torch.linspace(-1, 2, 4, dtype=torch.float64)


def in_place(x):
    y = x * 2
    y += x.sin()
    y *= x
    y -= 1
    y /= 3
    return F.silu(F.relu(y, inplace=True), inplace=True)


def attend(x, **options):
    return F.scaled_dot_product_attention(x, x.flip(2), x * x, **options)


OPERATIONS = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "mish": F.mish,
    "elu": F.elu,
    "softplus": F.softplus,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "prelu": lambda x: F.prelu(x, CONSTANT),
    "hardswish": F.hardswish,
    "hardsigmoid": F.hardsigmoid,
    "sigmoid_tanh_exp": lambda x: x.sigmoid() + x.tanh() * x.exp(),
    "glu": F.glu,
    "powers": lambda x: (x**2 + 1).sqrt() + 2**x + 1 / (x**2 + 1),
    "reflected": lambda x: 1 - (CONSTANT - x) * (CONSTANT + x) / 2,
    "quotient": lambda x: x / (2 + x.flip(1).square()),
    "scaled_add": lambda x: torch.add(x, x * x, alpha=3) - torch.sub(x, x * x, alpha=2),
    "keywords": lambda x: torch.cat(tensors=[torch.mul(input=x, other=x), x], dim=1),
    "broadcast_up": lambda x: x.mean(3, keepdim=True) + CONSTANT,
    "where": lambda x: torch.where(x > 0, x * x, x).masked_fill(MASK, 2.0),
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x: F.log_softmax(x, -1),
    "logsumexp": lambda x: x.logsumexp(2),
    "attention": attend,
    "masked_attention": lambda x: attend(x, attn_mask=MASK[None]),
    "biased_attention": lambda x: attend(x, attn_mask=x.tanh(), scale=0.3),
    "shared_keys": lambda x: F.scaled_dot_product_attention(x, x[:, :1], x[:, :1] * 2),
    "one_head": lambda x: attend(x[0], attn_mask=CONSTANT[None]),
    "causal_attention": lambda x: attend(x, is_causal=True),
    "batch_norm": lambda x: F.batch_norm(x, None, None, CONSTANT, CONSTANT, training=True),
    "batch_norm_1d": lambda x: F.batch_norm(x.flatten(1), None, None, training=True),
    "stored_batch_norm": lambda x: F.batch_norm(x, CONSTANT, CONSTANT.exp(), CONSTANT),
    "group_norm": lambda x: F.group_norm(x, 2, CONSTANT, CONSTANT),
    "instance_norm": lambda x: F.instance_norm(x, weight=CONSTANT),
    "layer_norm": lambda x: F.layer_norm(x, (4, 4)),
    "rms_norm": lambda x: F.rms_norm(x, (4,), CONSTANT, 1e-6),
    "normalize": F.normalize,
    "length": lambda x: x.norm(dim=(1, 3)) + x.norm(),
    "variance": lambda x: x.var(1) + x.std(2),
    "maxima": lambda x: x.amax(1) + x.max(2).values,
    "max_pool": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "adaptive_max_pool": lambda x: F.adaptive_max_pool2d(x, 2),
    "pad": lambda x: F.pad(x, (1, 1), value=3.0) * F.pad(x, (1, 1, 0, 0), mode="reflect"),
    "interpolate": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "split_and_join": lambda x: torch.stack([*x.unbind(3), CONSTANT.expand(3, 4, 4)]),
    "fold": lambda x: F.fold(F.unfold(x, 2) ** 2, (4, 4), 2),
    "idle_dropout_in_place": lambda x: F.dropout(x * x, 0.5, False, inplace=True),
    "einsum": lambda x: torch.einsum("nchw,nchv->nwv", x, x),
    "matmul": lambda x: CONSTANT.expand(4, 4) @ x.mT @ x,
    "input_as_kernel": lambda x: F.conv2d(x, x, padding=1),
    "in_place": in_place,
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("has_second_stream", [True, False])
def test_streams_and_their_gradients(name, has_second_stream):
    operation = OPERATIONS[name]
    x0, x1, x2 = torch.randn(3, 3, 4, 4, 4, dtype=torch.float64)
    inputs = [x0, x1, x2] if has_second_stream else [x0, x1]

    def on_jets(x0, x1, x2=None):
        y0, y1, y2 = operation(Jet((x0, x1, x2))).streams
        return y0, y1, 0 * y1 if y2 is None else y2

    h = 1e-4
    below, at, above = (operation(x0 + t * x1 + t * t * x2 * has_second_stream) for t in (-h, 0, h))
    expected = at, (above - below) / (2 * h), (above - 2 * at + below) / (2 * h * h)
    torch.testing.assert_close(on_jets(*inputs), expected, atol=2e-4, rtol=2e-4)
    leaves = [stream.clone().requires_grad_() for stream in inputs]
    assert torch.autograd.gradcheck(on_jets, leaves, fast_mode=True)


class Custom(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def write_through_a_view(x):
    x = x * 1
    x[:, :2].mul_(2)
    return x * 1


def assign(x):
    y = torch.zeros(x.shape)
    y[:] = x
    return y


def without_gradients(x):
    with torch.no_grad():
        scale = x.mean()
    return x * scale


REFUSED = {
    "fft": (lambda x: torch.fft.fft(x).real, "fft"),
    "sort": (lambda x: x.sort().values, "sort"),
    "dropout": (lambda x: F.dropout(x, 0.5, True), "dropout"),
    "item": (lambda x: x * x.mean().item(), "item"),
    "custom_function": (Custom.apply, "autograd.Function"),
    "no_grad": (without_gradients, "no_grad"),
    "stale_view": (write_through_a_view, "another view"),
    "assignment": (assign, "__setitem__"),
    "into_a_constant": (lambda x: torch.zeros(x.shape).add_(x), "add_"),
    "detached": (lambda x: x.detach(), "detached"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_exact_is_refused_by_name(name):
    operation, words = REFUSED[name]
    with pytest.raises(UnsupportedOperation, match=words):
        retta.score_matching(operation, *torch.randn(2, 3, 4))


def test_a_linear_model_in_closed_form():
    """φ′ and φ″ are the mean and variance of Wv under the predicted probabilities."""
    model, (x, v) = torch.nn.Linear(5, 3).double(), torch.randn(2, 4, 5, dtype=torch.float64)
    p, wv = model(x).softmax(1), v @ model.weight.T
    mean = (p * wv).sum(1)
    expected = (p * wv**2).sum(1) - mean**2 + mean**2 / 2
    torch.testing.assert_close(retta.score_matching(model, x, v), expected)


NORMS = {
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "group_norm": lambda x: F.group_norm(x, 2),
    "layer_norm": lambda x: F.layer_norm(x, (4, 4)),
}


def assert_single_precision_holds(norm, x, weights):
    def results(x):
        y = torch.stack(norm(Jet(x.requires_grad_().unbind())).streams)
        return y, *torch.autograd.grad((weights * y).sum(), x)

    for got, exact in zip(results(x.clone()), results(x.double()), strict=True):
        assert (got - exact).norm() < 1e-3 * exact.norm()


@pytest.mark.parametrize("name", NORMS)
def test_a_mean_far_from_zero_costs_single_precision_no_more_than_its_rounding(name):
    """Variance taken as a difference of large squares would lose every digit here."""
    x, weights = torch.randn(2, 3, 3, 4, 4, 4)
    x[0] += 1000
    assert_single_precision_holds(NORMS[name], x, weights)


@pytest.mark.parametrize("name", ["batch_norm", "group_norm"])
def test_a_whole_plane_that_starts_with_an_outlier_keeps_single_precision(name):
    """A contiguous plane is summed as one row, from its corner, where padding has its say."""
    x, weights = torch.randn(2, 3, 2, 4, 112, 112)
    x[..., 0, 0] += 30
    assert_single_precision_holds(NORMS[name], x, weights)


@pytest.mark.parametrize("name", [*NORMS, "instance_norm", "attention", "gelu", "relu"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_loss_on_the_value_alone_has_the_plain_gradient(name, layout):
    x, v, weights = torch.randn(3, 3, 4, 4, 4, dtype=torch.float64)
    x = x.contiguous(memory_format=layout).requires_grad_()
    value = OPERATIONS[name](Jet((x, v, None))).streams[0]
    got, exact = (torch.autograd.grad(y, x, weights) for y in (value, OPERATIONS[name](x)))
    torch.testing.assert_close(got, exact)
