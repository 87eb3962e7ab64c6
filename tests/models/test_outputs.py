"""Models whose output is not plain logits, and wrapped ones, against the plain model."""

import copy
import pickle
import warnings
from collections import namedtuple
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

import retta
from retta.errors import InputError
from retta.models.classifier import load_classifier
from tests.support import record_in, records_in

same = partial(torch.testing.assert_close, rtol=0, atol=0)
Pair = namedtuple("Pair", "h z")
pytestmark = pytest.mark.filterwarnings("ignore:The model ends", "ignore:The model's outputs")


@dataclass(slots=True)
class Result:
    code: torch.Tensor
    scores: torch.Tensor


class Net(nn.Module):
    """`ending` makes its output from the model, the logits z and the features h."""

    def __init__(self, ending=lambda net, z, h: z, classes=3):
        super().__init__()
        torch.manual_seed(0)
        self.trunk = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Tanh())
        self.coarse, self.flatten = nn.Linear(4, 2), nn.Flatten()
        self.other, self.head = nn.Linear(4, 3), nn.Linear(4, classes)
        self.softmax, self.ending = nn.Softmax(1), ending

    def forward(self, x):
        h = self.trunk(x)
        return self.ending(self, self.head(h), h)


ENDINGS = {
    "softmax module": lambda net, z, h: net.softmax(z),
    "softmax method": lambda net, z, h: z.softmax(-1),
    "log_softmax": lambda net, z, h: F.log_softmax(z, dim=1),
    "log of softmax": lambda net, z, h: (torch.softmax(input=z, dim=1) + 1e-8).log(),
    "softmax twice": lambda net, z, h: z.softmax(1).log_softmax(1),
    "by logsumexp": lambda net, z, h: z - z.logsumexp(1, keepdim=True),
    "by hand": lambda net, z, h: z.exp() / z.exp().sum(1, keepdim=True),
    "softmax after another layer": lambda net, z, h: net.flatten(z[..., None]).softmax(1),
    "sigmoids": lambda net, z, h: z.sigmoid(),
    "logits first": lambda net, z, h: (z, h),
    "features first": lambda net, z, h: [F.normalize(h), None, z, z.argmax(1), z.sum()],
    "probabilities too": lambda net, z, h: (z.softmax(1), z, [h, h.detach()]),
    "probabilities and features": lambda net, z, h: (z.softmax(1), h),
    "dict": lambda net, z, h: {"features": net.other(h), "out": z},
    "dict with logits": lambda net, z, h: {"out": net.other(h), "logits": z},
    "named tuple": lambda net, z, h: Pair(h, z),
    "dataclass": lambda net, z, h: Result(h, z),
    "object": lambda net, z, h: SimpleNamespace(logits=z),
    "unit axes": lambda net, z, h: z[..., None, None],
    "unit axes and softmax": lambda net, z, h: z[..., None, None].softmax(1),
    "squeezed": lambda net, z, h: z.squeeze(),
}


def batches():
    return torch.randn(13, 5, generator=torch.Generator().manual_seed(1)).split(6)


def adapted(model, fuse=False, **options):
    """ReTTA's logits and weights after batches of six, six and one."""
    learner = retta.Learner(model, 0.1, **options)
    method = retta.ReTTA(retta.EntropyFilter(learner, 2), lambda1=1, fuse=fuse)
    logits = torch.cat([method(x) for x in batches()])
    assert learner.counts["updates"] == 3
    return logits, learner.weights(), learner.counts


@pytest.mark.parametrize("ending", ENDINGS)
def test_any_output_adapts_as_its_logits_do(ending):
    same(adapted(Net(ENDINGS[ending])), adapted(Net()))
    x, v, _ = batches()
    same(*(retta.score_matching(net, x, v) for net in (Net(ENDINGS[ending]), Net())))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_loaded_model_gives_its_logits(ending):
    x = batches()[0]
    classifier = copy.deepcopy(load_classifier(Net(ENDINGS[ending]), example=x[:2]))
    same(classifier.network(x), Net().eval()(x))
    classifier.keep_outputs([2, 0])
    same(retta.Source(retta.Learner(classifier.network))(x), Net().eval()(x)[:, [2, 0]])


@pytest.mark.parametrize(
    ("ending", "notes"),
    [("log_softmax", ["ends in a softmax"]), ("dataclass", ["scores is taken"]), ("object", [])],
)
def test_the_library_says_once_what_it_assumed(ending, notes):
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.simplefilter("ignore", FutureWarning)  # torch's, as it first loads forward mode
        adapted(Net(ENDINGS[ending]))
    assert len(caught) == len(notes)
    assert all(words in str(each.message) for words, each in zip(notes, caught, strict=True))


def test_looking_for_the_logits_leaves_no_trace_in_the_statistics():
    def blended_logits(net):
        return retta.Learner(net).predict(batches()[0], retta.kit.blended(1))

    same(blended_logits(Net(ENDINGS["log_softmax"])), blended_logits(Net()))


def test_a_softmax_layer_gives_what_went_into_it():
    x, tempered = batches()[0], Net(lambda net, z, h: net.softmax(z / 2))
    same(retta.Source(retta.Learner(tempered))(x), Net().eval()(x) / 2)


def test_the_model_runs_once_for_each_batch_and_keeps_no_hook():
    passes = []
    net = Net(lambda net, z, h: passes.append(1) or (z.softmax(1), h))
    method = retta.Source(retta.Learner(net))
    for x in batches():
        method(x)
    assert len(passes) == 3 and b"_keep" not in pickle.dumps(net.head)


def test_a_broken_first_batch_decides_nothing():
    method = retta.Source(retta.Learner(Net(ENDINGS["softmax module"])))
    method(torch.full((2, 5), torch.nan))
    same(method(batches()[0]), Net().eval()(batches()[0]))


def test_methods_that_read_the_head_see_past_a_softmax():
    softened, plain = Net(ENDINGS["softmax module"]), Net()
    same(*([retta.AEA(retta.Learner(n, 0.1))(x) for x in batches()[:2]] for n in (softened, plain)))


def two_heads(net, z, h):
    return net.other(h), z


@pytest.mark.parametrize(
    ("ending", "output"),
    [
        (two_heads, 1),
        (lambda net, z, h: (net.coarse(h), z), 1),
        (lambda net, z, h: (h[:, :3], z), 1),  # features as wide as the logits
        (two_heads, "-1"),
        (lambda net, z, h: Pair(*two_heads(net, z, h)), 1),
        (lambda net, z, h: {"heads": two_heads(net, z.softmax(1), h)}, "heads.1"),
    ],
)
def test_two_heads_are_refused_until_one_is_named(ending, output):
    with pytest.raises(InputError, match=r"could be logits.*\[6, 3\].*model\.output="):
        adapted(Net(ending))
    same(adapted(Net(ending), output=output), adapted(Net()))


@pytest.mark.parametrize(
    ("ending", "output", "words"),
    [
        (lambda net, z, h: z[..., None, None].expand(-1, -1, 4, 4), None, "Per-pixel"),
        (lambda net, z, h: (z[..., None, None].expand(-1, -1, 4, 4), h), None, "row of logits"),
        (lambda net, z, h: (z.softmax(1) + net.other(h).softmax(1)) / 2, None, "energy cannot"),
        (lambda net, z, h: (z / 2).softmax(1), None, "softmax of any layer's output"),
        (lambda net, z, h: z.argmax(1), None, "no tensor of real numbers"),
        (lambda net, z, h: {"pooler_output": h}, None, "None of the model's outputs"),
        (two_heads, 2, "no output 2"),
        (lambda net, z, h: z, 0, "single tensor"),
    ],
)
def test_outputs_without_logits_get_one_message(ending, output, words):
    x, v, _ = batches()
    for attempt in (
        lambda net: adapted(net, output=output),
        lambda net: retta.score_matching(net, x, v, output=output),
        lambda net: load_classifier(net, example=x[:2], output=output),
    ):
        with pytest.raises(InputError, match=words):
            attempt(Net(ending))


@pytest.mark.filterwarnings("ignore:The model gives one logit")
@pytest.mark.parametrize("ending", [lambda z: z, torch.squeeze, torch.sigmoid])
def test_one_logit_is_the_log_odds_of_class_1(ending):
    logits = adapted(Net(lambda net, z, h: ending(z), classes=1))[0][:6]
    torch.testing.assert_close(logits.softmax(1)[:, 1:], Net(classes=1)(batches()[0]).sigmoid())


def compiled_in_place(net):
    net.compile(backend=never)
    return net


def with_trunk(wrap):
    def change(net):
        net.trunk = wrap(net.trunk)
        return net

    return change


def with_compiled_forward(net):
    net.forward = torch.compile(net.forward, backend=never)
    return net


def never(graph, inputs):
    raise AssertionError("the model was compiled")


WRAPPERS = {
    "compiled": partial(torch.compile, backend=never),
    "compiled in place": compiled_in_place,
    "compiled forward": with_compiled_forward,
    "compiled trunk": with_trunk(partial(torch.compile, backend=never)),
    "parallel": nn.DataParallel,
    "compiled and parallel": lambda net: torch.compile(nn.DataParallel(net), backend=never),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_model_adapts_as_the_bare_one(wrapper):
    wrap, (x, v, _) = WRAPPERS[wrapper], batches()
    same(adapted(wrap(Net()), frozen=["trunk.0"]), adapted(Net()))
    same(retta.score_matching(wrap(Net()), x, v), retta.score_matching(Net(), x, v))
    same(load_classifier(wrap(Net()), example=x[:2]).network(x), Net().eval()(x))


def test_a_distributed_model_adapts_as_the_bare_one():
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        model = nn.parallel.DistributedDataParallel(Net())
        classifier = load_classifier(model, example=batches()[0][:2])
        same(adapted(model, frozen=["module.head"]), adapted(Net()))
    finally:
        torch.distributed.destroy_process_group()
    assert type(classifier.network) is Net


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_runs_as_trained_and_is_refused_for_anything_else():
    x = batches()[0]
    scripted = torch.jit.trace(Net().eval(), x)
    learner = retta.Learner(load_classifier(scripted, example=x[:2]).network, adapt="none")
    same(retta.Source(learner)(x), Net().eval()(x))
    for attempt in (lambda: retta.Norm(learner)(x), lambda: retta.Learner(scripted, adapt="all")):
        with pytest.raises(InputError, match=r"TorchScript.*Python class"):
            attempt()


@pytest.mark.slow
def test_the_runner_takes_them_too_and_says_what_it_assumed(cli, capsys):
    data = TensorDataset(torch.cat(batches()), torch.arange(13) % 3)

    def run(folder, model, *words):
        words = "method=retta", "base=filter", "base.entropy_threshold=2", "batch_size=6", *words
        retta.evaluate(*words, "lr=0.1", model=model, data=data, output=folder)
        return records_in(folder)

    (plain,) = run("plain", Net())
    assert "softmax" not in capsys.readouterr().err
    with warnings.catch_warnings(record=True, action="always") as caught:
        run("other", torch.compile(Net(ENDINGS["probabilities and features"]), backend=never))
    notes = capsys.readouterr().err
    assert "ends in a softmax" in notes and "0 is taken for its logits" in notes
    assert not any("softmax" in str(each.message) for each in caught)
    assert record_in("other")["settings"]["model"]["reading"] == "0 before softmax"
    run("named", Net(two_heads), "model.output=1")
    for record in map(record_in, ("other", "named")):
        assert record["adapted"] == plain["adapted"]
        assert record["hashes"]["predictions"] == plain["hashes"]["predictions"]
        assert record["calibration_error"] == plain["calibration_error"]
