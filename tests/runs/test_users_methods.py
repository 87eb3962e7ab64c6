"""Methods as users write them: with mutable arguments, logs, late imports and adapters."""

import importlib
import re
import sys
import time
from argparse import Namespace
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from torch import nn
from torch.utils.data import TensorDataset

import retta
from retta import kit
from retta.learner.capture.shared import outside_kept
from retta.methods.state import MethodState
from retta.models.weight_files import load_checkpoint
from retta.runs.code.digest import CodeReader
from retta.sweep import Sweep
from tests.conftest import ROOT
from tests.manual import blocks_in
from tests.support import records_in, user_modules

pytestmark = pytest.mark.filterwarnings("ignore:.*updated in 0%")
INPUTS = torch.randn(64, 4, generator=torch.Generator().manual_seed(0))


def network():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))
    model[1].momentum = 1
    model(INPUTS)  # so that it stores the statistics of the whole batch
    return model.eval()


@pytest.fixture
def evaluate(cli):
    """Scores two domains, on which the unadapted model is always right."""
    model = network()
    data = dict.fromkeys("ab", TensorDataset(INPUTS, model(INPUTS).argmax(1)))
    return partial(retta.evaluate, "batch_size=64", model=model, data=data, output="out")


@pytest.fixture
def write(cli):
    with user_modules(Path.cwd()) as write:
        yield write


def digest_of(part):
    return CodeReader().code_of(part).digest


def from_notebook(source):
    exec(source, names := {"__name__": "__main__"})
    return names["part"]


class Signed(retta.Method):
    def __init__(self, learner, sign=1):
        self.learner, self.factor = learner, torch.tensor(sign)
        self.started = time.time()

    def step(self, inputs):
        return self.factor * self.learner.predict(inputs, kit.stored)


class TestArguments:
    def test_a_setting_that_is_used_up_or_added_to_is_whole_in_every_build(self, evaluate):
        def method(learner, options, seen=[]):  # noqa: B006
            seen.append(1)
            return Signed(learner, options.pop("sign", 1) * (-1 if len(seen) == 1 else 1))

        assert list(evaluate("method.options={sign:-1}", method=method).accuracy) == [100, 100]

    @pytest.mark.parametrize("kind", [Namespace, lambda **values: OmegaConf.create(values)])
    @pytest.mark.parametrize("way", ["bound", "closure", "notebook"])
    def test_an_object_that_is_scaled_in_place_does_not_compound(self, kind, way):
        def scale(args):
            args.lr *= 4
            return args.lr

        args, in_notebook = kind(lr=1), from_notebook("part = lambda: scale(args)")
        in_notebook.__globals__.update(scale=scale, args=args)
        ways = {"bound": partial(scale, args), "closure": lambda: scale(args)}
        make = ways.get(way, in_notebook)
        for _ in range(2):
            with outside_kept([make]) as restore:
                assert make() == 4
                restore()
                assert make() == 4
        assert args.lr == 1

    @pytest.mark.filterwarnings("ignore:The method changed")
    def test_a_callers_log_is_filled_but_reaches_no_build_and_no_key(self, evaluate, capsys):
        def setup(model, log, by_name):
            def step(inputs):
                log.append(len(log))
                by_name["size"].append(len(inputs))
                return model(inputs)

            return step

        log, by_name = ["given"], defaultdict(list)
        for _ in range(2):
            evaluate(method=retta.wrap(setup, log=log, by_name=by_name))
        assert (log, by_name) == (["given", 1, 1], {"size": [64, 64]})
        assert capsys.readouterr().err.count(" scored ") == 2

    def test_an_unfinished_sweep_raises(self, evaluate, monkeypatch):
        monkeypatch.setattr(Sweep, "run", lambda *_, **__: {})
        with pytest.raises(RuntimeError, match="did not finish"):
            evaluate("method=source")

    def test_fuse_and_chunk_are_settings_like_any_other(self, evaluate):
        def method(learner, fuse=False, chunk=1):
            return Signed(learner, -chunk if fuse else chunk)

        frame = evaluate("domain=a", "method.chunk=1,-1", method=method)
        assert sorted(frame.accuracy) == [0, 100]
        found = {record["settings"]["method"]["chunk"]: record for record in records_in("out")}
        assert (found[1]["accuracy"], found[1]["settings"]["method"]["fuse"]) == (100, False)
        assert digest_of(partial(method, fuse=True)) != digest_of(partial(method, fuse=False))

    def test_the_settings_of_a_class_are_its_arguments_and_not_its_attributes(self, evaluate):
        for _ in range(2):
            evaluate("domain=a", "method.sign=1,-1", method=Signed)
        found = [(each["settings"]["method"]["sign"], each["accuracy"]) for each in records_in(".")]
        assert sorted(found) == [(-1, 0), (1, 100)]

    def test_a_supply_with_a_default_is_still_supplied(self, cli):
        @dataclass(frozen=True)
        class Watching(kit.Augmenting):
            def step(self, inputs):
                assert list(self.mean) == [0.5] * len(self.mean)
                return self.learner.predict(inputs)

        retta.evaluate("corruption=none", "samples=2", method=Watching)


class TestReuse:
    def test_a_modules_dict_counts_as_the_user_fills_it_and_not_as_a_run_does(self, write):
        write(mine="OPTIONS = {}\nLOG = []\ndef part(): LOG.append(OPTIONS.setdefault('a', 1))")
        mine, reader = importlib.import_module("mine"), CodeReader()
        with reader.noting_logs():
            first = reader.code_of(mine.part).digest
            mine.part()
        assert digest_of(mine.part) == first
        mine.OPTIONS["a"] = -1
        assert digest_of(mine.part) != first

    @pytest.mark.parametrize(
        "source",
        [
            "PRIOR = Path('prior.json')\ndef part(x=1): return x * PRIOR.read_text()",
            "def make(path): return lambda: open(path)\npart = make('prior.json')",
            "def f(args): open(args.prior)\npart = partial(f, args=Namespace(prior='prior.json'))",
        ],
    )
    def test_a_file_that_a_value_names_counts_unless_the_code_writes(self, cli, source):
        def digests(source):
            for text in "12":
                Path("prior.json").write_text(text)
                head = "from argparse import *\nfrom functools import *\nfrom pathlib import *\n"
                yield digest_of(from_notebook(head + source))

        writing = re.sub(r"(open\(.*?)\)", r"\1, 'a')", source).replace("read_text", "write_text")
        assert [len(set(digests(each))) for each in (source, writing)] == [2, 1]

    @pytest.mark.parametrize(
        ("helper", "line"),
        [
            ("losses.ent", "return importlib.import_module(f'losses.{loss}')"),
            ("ent", "return importlib.import_module(loss)"),
            ("third.repo.far", "sys.path.insert(0, str(Path('third') / 'repo')); import far"),
        ],
    )
    def test_a_helper_that_is_imported_late_counts(self, write, helper, line):
        def digest_with(sign):
            head = "import importlib, sys\nfrom pathlib import Path\n"
            write(mine=f"{head}def part(loss): {line}", **{helper: f"SIGN = {sign}"})
            part = partial(importlib.import_module("mine").part, loss="ent")
            before = digest_of(part)
            part()
            assert digest_of(part) == before
            sys.modules.pop("far", None)
            sys.path[:] = [place for place in sys.path if "third" not in place]
            return before

        assert digest_with(1) == digest_with(1) != digest_with(-1)

    @pytest.mark.filterwarnings("ignore:.*torch.jit.script")
    def test_a_scripted_helper_counts_by_its_code(self):
        def digest_with(text):
            part = from_notebook("def part(x): return scale(x)")
            part.__globals__["scale"] = torch.jit.CompilationUnit(text).scale
            return digest_of(part)

        text = "def inner(x):\n  return x * 2\ndef scale(x):\n  return inner(x)\n"
        assert digest_with(text) == digest_with(f"\n{text}") != digest_with(text.replace("2", "3"))

    def test_splitting_a_line_changes_nothing_and_moving_one_out_of_a_try_does(self):
        def digest_with(*lines):
            return digest_of(from_notebook("\n ".join(["def part(x):", *lines, "return x"])))

        first = digest_with("try: x += 1; x *= 2", "except ValueError: pass")
        assert first == digest_with("try:", " x += 1", " x *= 2", "except ValueError:", " pass")
        assert first != digest_with("x += 1", "try: x *= 2", "except ValueError: pass")


def test_attributes_on_tensors_are_saved():
    class Heavy(retta.Method):
        def __init__(self, learner):
            self.learner = learner

        def step(self, inputs):
            for weight in self.learner.parameters.values():
                weight.velocity = 0.9 * getattr(weight, "velocity", 0) + inputs.mean()
                weight.data -= weight.velocity
            return self.learner.predict(inputs)

    whole, resumed = (Heavy(retta.Learner(network())) for _ in range(2))
    state = MethodState(whole)
    whole(INPUTS)
    MethodState(resumed).load({key: value.clone() for key, value in state.live().items()})
    assert resumed(INPUTS).equal(whole(INPUTS))


class Hooked(retta.Method):
    """Its first step turns the adapter, which is nothing at first, against the model."""

    def __init__(self, learner):
        self.learner, self.adapters = learner, [nn.Linear(3, 3, bias=False)]
        self.prompt = nn.Parameter(torch.zeros(4))
        nn.init.eye_(self.adapters[0].weight)
        learner.model.register_forward_pre_hook(lambda _, args: args[0] + self.prompt)
        self.attach(learner.model, self.adapters[0])

    def attach(self, model, adapter):
        model[3].register_forward_hook(lambda *call: adapter(call[2]))

    @torch.no_grad()
    def step(self, inputs):
        self.adapters[0].weight.copy_(torch.eye(3).roll(1, 0))
        self.prompt.fill_(2)
        self.learner.model[1].bias.fill_(0.25)
        return self.learner.predict(inputs)


class Inserted(Hooked):
    def attach(self, model, adapter):
        model[1], model[3] = nn.Sequential(model[1]), nn.Sequential(model[3], adapter)
        model[1].bias = model[1][0].bias


@pytest.mark.parametrize("method", [Hooked, Inserted])
def test_saved_weights_load_alone_and_with_all_that_the_method_added(evaluate, method):
    with pytest.warns(UserWarning, match="does not answer by its model alone.*load_weights"):
        (folder,) = evaluate("domain=a", "save_weights=true", method=method).folder
    (recipe,) = (each for each in blocks_in(ROOT / "docs/kit.md", "python") if "load_w" in each)
    exec(recipe, names := {"retta": retta, "kit": kit})
    answers = np.sort(np.load(Path(folder, "predictions.npy")), order="index")["prediction"]
    assert names["load_adapted"](network(), method, folder)(INPUTS).argmax(1).tolist() == [*answers]
    load_checkpoint(plain := network(), Path(folder, "weights.safetensors"))
    assert plain[1].bias.tolist() == [0.25] * 8
    assert not plain[1].running_mean.equal(network()[1].running_mean)


def test_a_method_may_be_a_module_first():
    class Both(nn.Module, Signed):
        def __init__(self, learner):
            nn.Module.__init__(self)
            Signed.__init__(self, learner)

    assert Both(retta.Learner(network()))(INPUTS).equal(network()(INPUTS))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("method=mine.Lazy", "Lazy must define step"),
        ("method=wrap method.factory=mine.setup", "gets the model, and no learner"),
        ("method=wrap method.factory=torch.sum", "no Python signature"),
        ("method=tent +method.table_note=[1]", "table_note must be a sentence"),
    ],
)
def test_mistakes_get_a_message(cli, write, line, message):
    write(mine="import retta\nclass Lazy(retta.Method): pass\ndef setup(model, learner): pass")
    assert message in cli(line, status=2).err
