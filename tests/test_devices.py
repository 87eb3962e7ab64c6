"""Other devices and precisions. Meta tensors stand in for a GPU where there is none."""

from collections import Counter
from functools import partial
from itertools import repeat

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import retta
from retta.contract import pocket_batches, pocket_network
from retta.diagnostics.bench import counts
from retta.diagnostics.doctor import checks
from retta.models.inputs import Normalise
from tests.methods.cases import METHODS, learner_for
from tests.support import outcomes_in, record_in, slow_but

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
every_norm = pytest.mark.parametrize("norm", ["bn", "gn", "ln"])
aten = torch.ops.aten


class PretendDevice(TorchDispatchMode):
    """Fails on an operation that mixes devices, and counts and answers each read by the host."""

    def __init__(self, answers=()):
        """`answers` are for the first reads of a boolean; the later ones get True."""
        super().__init__()
        self.reads, self.answers = 0, iter(answers)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = {k: None if k == "generator" else v for k, v in (kwargs or {}).items()}
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        assert len({t.device for t in tensors if t.ndim}) <= 1, f"{func} mixes devices"
        if tensors and tensors[0].is_meta:
            if func is aten.nonzero.default:
                self.reads += 1
                return torch.empty(len(args[0]), 1, dtype=torch.long, device="meta")
            if func is aten._local_scalar_dense.default:
                self.reads += 1
                return next(self.answers, True) if args[0].dtype == torch.bool else 1
            if func is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
                self.reads += 1
                return torch.zeros(args[0].shape, dtype=args[0].dtype)
        return func(*args, **kwargs)


def on_meta(name, norm, monkeypatch):
    real = torch.Generator
    monkeypatch.setattr(torch, "Generator", lambda device="cpu": real())
    learner = retta.Learner(pocket_network(norm).to("meta"))
    if "eata" not in name:
        return METHODS[name](learner)
    base = retta.EATA(learner, fisher=learner.drift())
    return retta.ReTTA(base) if "retta" in name else base


# Selections, the check for a finite gradient, and SAR's test for a collapse.
HOST_READS = {"source": 0, "tent": 1, "aea": 1, "eata": 2, "deyo": 3, "sar": 4}
HOST_READS |= {"retta_eata": 2, "retta_deyo": 3, "retta_sar": 4, "retta_ssm": 3, "tea": 3}
HOST_READS |= {"zerosiam": 1, "rdumb": 2, "spa": 2, "cotta": 2, "roid": 2, "cmf": 2}
HOST_READS |= {"t3a": 2, "retta_tent": 1, "retta_roid": 2}


@every_norm
@pytest.mark.parametrize("name", [*HOST_READS, "memo"])
@pytest.mark.slow
def test_a_step_stays_on_its_device_and_seldom_waits_for_it(name, norm, monkeypatch):
    method, prepare = on_meta(name, norm, monkeypatch), Normalise([0.5] * 3, [0.5] * 3).to("meta")
    images = torch.zeros(2, 32, 32, 3, dtype=torch.uint8, device="meta")
    with PretendDevice():
        method(prepare(images))  # the second step also uses what the first remembered
    with PretendDevice() as device:
        assert method(prepare(images)).is_meta
    assert device.reads == HOST_READS.get(name, len(images))


@pytest.mark.parametrize("norm", slow_but(["bn", "gn", "ln"], "gn"))
def test_lame_waits_once_in_every_round_after_its_second(norm, monkeypatch):
    method, images = on_meta("lame", norm, monkeypatch), torch.zeros(2, 3, 32, 32, device="meta")
    with PretendDevice():
        method(images)
    for rounds, converged in (3, [True]), (10, [False] * 7 + [True]), (100, repeat(False)):
        with PretendDevice(converged) as device:
            assert method(images).is_meta
        assert device.reads == rounds - 2


@pytest.mark.parametrize("method", [retta.RoTTA, retta.NOTE])
def test_a_bank_takes_as_many_operations_for_many_inputs_as_for_few(method):
    def operations(size):
        built, batches = method(learner_for("bn"), capacity=4, period=1000), pocket_batches(2, size)
        built(batches[0])
        with Counting() as counting:
            built(batches[1])
        return counting.calls

    class Counting(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.calls += 1
            return func(*args, **(kwargs or {}))

    assert operations(64) == operations(16)


def test_lames_waits_on_real_inputs_end_when_it_converges():
    method, (first, second) = retta.LAME(learner_for("gn")), pocket_batches(2, size=64)
    method(first)
    with torch.autograd.profiler.profile() as profile:
        method(second)
    calls = Counter(event.name for event in profile.function_events)
    rounds = calls["aten::mm"]
    assert 3 < rounds < 100
    assert calls["aten::is_nonzero"] == rounds - 2


def test_keeping_and_restoring_buffers_never_waits_for_the_device(monkeypatch):
    method, images = on_meta("source", "bn", monkeypatch), torch.zeros(2, 3, 32, 32, device="meta")
    with PretendDevice() as device:
        method(images)
        method.learner.forget()
    assert device.reads == 0


def drift_after_a_step(name, norm, device, dtype=torch.float32, precision="fp32"):
    network = pocket_network(norm).to(device, dtype)
    learner = retta.Learner(network, 1e-2, precision=precision)
    base = retta.EntropyFilter(learner, 1)
    directions = lambda x, generator: torch.sin(torch.arange(x.numel())).view(x.shape).to(x)  # noqa: E731
    method = retta.ReTTA(base, name, directions, lambda1=1e-3) if name != "entropy" else base
    logits = method(pocket_batches(1, 16)[0].to(device, dtype))
    assert logits.dtype == dtype
    return learner.drift().cpu()


@every_norm
@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "bf16"),  # a CPU has no TF32
        pytest.param("cuda", "bf16", marks=needs_cuda),
        pytest.param("cuda", "tf32", marks=needs_cuda),
    ],
)
def test_lower_precision_keeps_the_direction_of_the_update(norm, device, precision):
    exact = drift_after_a_step("ssm", norm, device)
    rough = drift_after_a_step("ssm", norm, device, precision=precision)
    assert torch.cosine_similarity(exact, rough, 0) > 0.9
    has_tf32 = device == "cuda" and torch.cuda.get_device_capability() >= (8, 0)
    if precision == "bf16" or has_tf32:
        assert not exact.equal(rough)


@needs_cuda
@every_norm
@pytest.mark.parametrize("name", ["entropy", "ssm", "eq15", "ssm_vr"])
def test_cuda_agrees_with_the_cpu(name, norm):
    on_cpu, on_cuda = (drift_after_a_step(name, norm, d, torch.float64) for d in ("cpu", "cuda"))
    torch.testing.assert_close(on_cuda, on_cpu, rtol=1e-8, atol=1e-10)


@needs_cuda
def test_every_method_runs_on_cuda_from_the_command_line(cli):
    methods = "method=source,tent,eata,sar,deyo,retta,memo,tea,aea"
    methods += ",lame,cotta,rdumb,roid,spa,zerosiam,rotta,note,cmf,t3a method.views=2"
    cli(f"-m {methods} device=cuda workers=2 corruption=fog samples=70 output=out")
    assert len(outcomes_in("out")) == 19
    assert record_in("out/retta")["hardware"] == torch.cuda.get_device_name()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_asking_for_cuda_without_it_is_an_error(cli):
    assert "use device=cpu" in cli("device=cuda", status=2).err


@needs_cuda
@every_norm
def test_the_doctors_checks_pass_on_cuda(norm):
    checks.score_gradient(f"pocket_{norm}", "cuda")
    checks.fused_rules(f"pocket_{norm}", "cuda", with_entropy=True)
    checks.resume("cuda")


def test_moving_the_weights_takes_a_few_kernels_however_many_layers_adapt():
    def kernels(layers):
        model = torch.nn.Sequential(*(torch.nn.LayerNorm(2) for _ in range(layers))).to("meta")
        learner = retta.Learner(model, optimizer=partial(torch.optim.SGD, foreach=True))
        weights = learner.weights()
        steps = lambda: (learner.descend(weights), learner.assign(weights), learner.forget())  # noqa: E731
        return counts.count(steps)["kernels"]

    assert kernels(50) == kernels(1)
