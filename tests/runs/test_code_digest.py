"""A digest of code changes with every edit that can matter, and with no comment."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

import retta
from retta.runs.code import shipped
from retta.runs.code.digest import CodeReader
from retta.runs.code.sources import parsed
from tests.conftest import ROOT
from tests.support import user_modules

FILES = {
    "mine": """
import torch
import retta
import helpers
from tools.deep import far

SCALE = 2
SIGN = 1
OPTIONS = {"shift": 1}
LOG = []

def flip():
    global SIGN
    SIGN = -SIGN

def sharpened(logits, power=1):
    return SIGN * SCALE * logits**power + OPTIONS["shift"] + helpers.offset()

class Mine(retta.Tent):
    weight = 3

    @torch.no_grad()
    def predict(self, inputs):
        import late
        weight = self.weight
        views = [inputs * weight for _ in range(1)]
        return sharpened(self.learner.predict(views[0])).clamp(min=late.BOUND)

    def step(self, inputs):
        # a comment
        LOG.append(len(inputs))
        return getattr(far, "shift")(self.predict(inputs))
""",
    "helpers": "def offset():\n    return 0.25",
    "late": "BOUND = 7",
    "tools.deep.far": "from . import farther\ndef shift(x):\n    return x + farther.STEP",
    "tools.deep.farther": "STEP = 11",
    "unused": "ANY = 13",
}
EDITS = [
    ("SCALE * logits", "SCALE + logits"),
    ("SCALE = 2", "SCALE = 2.0"),
    ("SIGN = 1", "SIGN = -1"),
    ('"shift": 1', '"shift": 2'),
    ("weight = 3", "weight = -3"),
    ("power=1", "power=2"),
    ("clamp(min", "clamp(max"),
    ("0.25", "0.5"),
    ("BOUND = 7", "BOUND = 8"),
]
DATASET = "import torch\nfrom torch.utils.data import TensorDataset"
NO_EDITS = [
    ("# a comment", '"""A docstring."""'),
    ("import helpers", "import helpers\n\n# moves every line"),
    ('{"shift": 1}', "{\n    'shift': 1,\n}"),
    ("ANY = 13", "ANY = 14"),
]


def digest_of(part):
    code = CodeReader().code_of(part)
    return code.digest if code else None


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes the user's files with one edit, and imports the method as a new process would."""
    monkeypatch.chdir(tmp_path)
    with user_modules(tmp_path) as write:

        def load(old="", new=""):
            write(**{name: text.replace(old, new) for name, text in FILES.items()})
            return importlib.import_module("mine").Mine

        yield load


@pytest.mark.parametrize(("old", "new"), [*EDITS, ("STEP = 11", "STEP = 12")])
def test_an_edit_to_a_module_or_to_one_that_it_imports_counts(load, old, new):
    assert digest_of(load()) == digest_of(load()) != digest_of(load(old, new))


@pytest.mark.parametrize(("old", "new"), NO_EDITS)
def test_comments_layout_and_modules_that_it_does_not_import_do_not(load, old, new):
    assert digest_of(load()) == digest_of(load(old, new))


def edited_after_import(load, old, new):
    method = load()
    importlib.import_module("late")
    for path in Path().rglob("*.py"):
        path.write_text(path.read_text().replace(old, new))
    return digest_of(method)


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_old_code_that_is_still_loaded_never_passes_for_the_edited_file(load, old, new):
    assert edited_after_import(load, old, new) != digest_of(load(old, new))


@pytest.mark.parametrize(("old", "new"), NO_EDITS)
def test_a_comment_after_the_import_changes_nothing_either(load, old, new):
    assert edited_after_import(load, old, new) == digest_of(load())


def test_a_value_that_is_set_after_the_import_counts_but_a_log_does_not(load):
    method = load()
    module, digests = sys.modules["mine"], [digest_of(method)]
    with (reader := CodeReader()).noting_logs():  # as a command does
        reader.code_of(method)
        module.LOG.append(1)
    assert digest_of(method) == digests[0]
    for change in (module.flip, partial(module.OPTIONS.update, shift=5)):
        change()
        digests.append(digest_of(method))
    method.weight = 4
    assert len({*digests, digest_of(method)}) == 4


@pytest.mark.parametrize("name", ["datasets", "wave"])
def test_a_module_that_is_named_like_a_library_is_the_users_all_the_same(
    tmp_path, monkeypatch, name
):
    monkeypatch.delitem(sys.modules, name, raising=False)
    with user_modules(tmp_path) as write:

        def digest_with(size):
            write(**{name: f"SIZE = {size}"}, mine=f"from {name} import SIZE\ndef order(): pass")
            return digest_of(importlib.import_module("mine").order)

        assert digest_with(1) != digest_with(2)


def test_a_long_chain_of_helpers_is_followed_to_its_end(tmp_path):
    with user_modules(tmp_path) as write:
        write(mine="".join(f"def f{i}(): return f{i + 1}\n" for i in range(400)) + "f400 = 1")
        module = importlib.import_module("mine")
        before = digest_of(module.f0)
        module.f400 = 2
        assert digest_of(module.f0) != before


def from_notebook(source):
    names = {"__name__": "__main__"}
    exec(source, names)
    return names["part"]


@pytest.mark.parametrize(
    ("source", "one", "other"),
    [
        ("def part(x): return [x + {} for _ in x]", "1", "2"),
        ("def part({}): return a - b", "a, b", "b, a"),
        ("def part(x): return x.clamp({}=0)", "min", "max"),
        ("S = {}\ndef part():\n    global S\n    S += 1", "1", "-1"),
        ("def make(s): return lambda: s.append(1)\npart = make({})", "[1]", "[2]"),
        ("import torch\nW = torch.tensor([{}])\npart = lambda: W", "1.0", "1.000001"),
        ("import numpy\nR = numpy.random.default_rng({})\npart = lambda: R", "0", "1"),
        (f"{DATASET}\nD = TensorDataset(torch.tensor([{{}}]))\npart = lambda: D", "1", "2"),
        ("import retta\npart = lambda learner: retta.{}(learner)", "Tent", "SAR"),
        ("import torch\n@torch.{}()\ndef part(): pass", "no_grad", "enable_grad"),
        ("class A:\n    __slots__ = ['x']\npart = A()\npart.x = {}", "1", "2"),
    ],
)
def test_a_notebooks_objects_count_by_value(source, one, other):
    first, moved = (from_notebook(start + source.format(one)) for start in ("", "# now\n\n"))
    assert digest_of(first) == digest_of(moved) != digest_of(from_notebook(source.format(other)))


def test_a_network_counts_by_its_layers_and_hooks():
    def network(activation=nn.ReLU, hook=None):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 2), activation())
        if hook:
            model.register_forward_hook(from_notebook(f"part = lambda m, x, y: y * {hook}"))
        return digest_of(model)

    assert len({network(), network(), network(nn.Tanh), network(hook=2), network(hook=3)}) == 4


@pytest.mark.parametrize(
    "part",
    [
        "def f(prior): pass\npart = partial(f, prior='in/prior.json')",
        "def f(prior): pass\npart = partial(f, prior=Path('in/prior.json'))",
        "def f(priors): pass\npart = partial(f, priors={'a': ['in/prior.json']})",
        "class A: pass\npart = A()\npart.prior = 'in/prior.json'",
        "def part(prior='in/prior.json'): pass",
        "class part:\n    prior = 'in/prior.json'",
    ],
)
def test_a_file_that_a_setting_names_counts_by_its_contents(tmp_path, monkeypatch, part):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()

    def code_with(text):
        Path("in/prior.json").write_text(text)
        made = from_notebook(f"from functools import partial\nfrom pathlib import Path\n{part}")
        return CodeReader().code_of(made)

    first = code_with("[1, 2]")
    assert not first.changed_files()
    assert code_with("[1, 2]").digest == first.digest != code_with("[2, 1]").digest
    Path("in/prior.json").unlink()
    assert first.changed_files()


def test_a_wrapped_function_counts_by_its_code_and_its_arguments():
    def code_of(power=1, scale=1):
        setup = from_notebook(f"def part(model, scale): return lambda x: scale * model(x)**{power}")
        reader = CodeReader()
        code = reader.code_of(retta.wrap(setup, scale=scale))
        return code.digest, reader.method_digests(code)["__main__.part"]

    first, edited, varied = code_of(), code_of(power=3), code_of(scale=2)
    assert len({first[0], edited[0], varied[0]}) == 3
    assert first[1] == varied[1] != edited[1]


def test_the_shipped_digests_are_current():
    recorded, present = json.loads(shipped.DIGESTS.read_text()), shipped.present_digests()
    edited = sorted(name for name in recorded | present if recorded.get(name) != present.get(name))
    assert not edited, (
        "If these edits change a method's results, raise its `version`, or its old cells will be "
        "reused. Then run `make shipped`."
    )


@pytest.mark.parametrize(
    ("module", "reached", "spared"),
    [
        ("retta.methods.tent", "Tent", "SAR"),
        ("retta.methods.tent", "PTTA", "Source"),
        ("retta.score.jet", "ReTTA", "Tent"),
        ("retta.learner.losses", "SAR", None),
    ],
)
def test_a_built_in_counts_by_its_source_once_it_is_not_as_shipped(
    tmp_path, monkeypatch, module, reached, spared
):
    def digests(**other_than_shipped):
        (tmp_path / "d.json").write_text(json.dumps(shipped.present_digests() | other_than_shipped))
        subclass = from_notebook(f"import retta\nclass part(retta.{reached}): pass")
        parts = getattr(retta, reached), subclass, spared and getattr(retta, spared)
        return list(map(digest_of, parts))

    monkeypatch.setattr(shipped, "DIGESTS", tmp_path / "d.json")
    before, after = digests(), digests(**{module: "other"})
    assert before[0] is None and after[0] and before[1] != after[1] and after[2] is None


def test_a_syntax_tree_has_the_same_digest_in_every_python():
    text = (
        b'class A:\n    def f(self, x, *, y=1.0):\n        return f"{x!r:>{y}} %" if x else [*y]\n'
    )
    assert parsed(text, Path("a.py"), "").digest == "cff547f8835274db"


@pytest.mark.slow
def test_an_edit_to_a_built_in_method_in_a_clone_runs_it_again(tmp_path):
    for folder in ("retta", "conf", "sweeps"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    tent = tmp_path / "retta/methods/tent.py"
    shipped_text = tent.read_text()

    def methods_run(text):
        tent.write_text(text)
        line = "method=tent,sar corruption=contrast samples=8 batch_size=4 output=out"
        done = subprocess.run(
            [sys.executable, "-m", "retta", *line.split()],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
            capture_output=True,
            text=True,
            check=True,
        )
        return [line.split()[0] for line in done.stderr.splitlines() if " scored " in line]

    assert methods_run(shipped_text.replace("return logits", "return -logits")) == ["tent", "sar"]
    assert methods_run(f"# A comment.\n{shipped_text}") == ["tent"]
