"""Methods that have no file: a class or factory that a word names, and objects from Python."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import retta
from retta.config.builder import Builder
from retta.config.command import parse_command
from retta.config.experiments import Experiments
from retta.config.objects import UserObjects
from retta.errors import Complaints
from retta.runs.lane import trial_lane
from retta.runs.resources import Resources
from tests.support import outcomes_in, record_in, records_in, user_modules, write_garments

SMALL = ("corruption=fog", "samples=24", "batch_size=8")
MINE = """
from dataclasses import dataclass
import torch, retta

@dataclass(frozen=True)
class Strict(retta.DeYO):
    entropy_threshold: float = 0.1
    rank: int = 3
    shape: tuple = (1, 2)
    spare: int = None

@dataclass(frozen=True)
class Borrowing(retta.Method):
    learner: retta.Learner
    defaults_from = "cotta"

    def step(self, inputs):
        return self.learner.predict(inputs)

def needy(learner, size):
    return retta.Tent(learner)

def setup(model, lr=0.05, steps=1):
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train()
            module.track_running_stats = False
    norms = (m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d))
    optimizer = torch.optim.SGD([p for m in norms for p in m.parameters()], lr, momentum=0.9)

    def adapt(inputs):
        for _ in range(steps):
            logits = model(inputs)
            optimizer.zero_grad()
            torch.distributions.Categorical(logits=logits).entropy().mean().backward()
            optimizer.step()
        return logits

    return adapt
"""


@pytest.fixture(autouse=True)
def mine(cli, tmp_path):
    with user_modules(tmp_path) as write:
        write(mine=MINE)
        yield __import__("mine")


@pytest.fixture
def experiments():
    builder = Builder(Resources())

    def build(line, **objects):
        wanted = Experiments(parse_command(line.split()), UserObjects(**objects), builder)
        with Complaints() as complaints:
            return wanted.build(complaints)

    return build


def built(experiment):
    return trial_lane(experiment, Resources()).method


class TestNamedClass:
    def test_it_takes_its_parents_settings_and_keeps_its_own(self, experiments):
        line = "model=pocket_gn method=deyo,mine.Strict,retta base=mine.Strict method.rank=4"
        with pytest.warns(UserWarning, match="add base.rank"):
            deyo, strict, on_strict = experiments(line)
        changed = {"name": "strict", "title": "Strict", "_target_": "mine.Strict"}
        changed |= {"entropy_threshold": 0.1, "rank": 4, "shape": [1, 2], "spare": None}
        assert strict.settings["method"] == deyo.settings["method"] | changed
        assert on_strict.settings["method"]["base"] == strict.settings["method"] | {"rank": 3}
        assert strict.settings["lr"] == strict.default_lr == deyo.settings["lr"]
        assert (built(strict).rank, built(strict).shape) == (4, (1, 2))
        assert (strict.traits.title, on_strict.traits.title) == ("Strict", "ReTTA (Strict, eq15)")

    def test_defaults_from_lends_the_rate_and_the_learner(self, experiments, mine):
        cotta, named = experiments("method=cotta,mine.Borrowing")
        (given,) = experiments("", method=mine.Borrowing)
        assert given.settings == named.settings
        assert named.settings["lr"] == cotta.settings["lr"] == 0.03
        assert named.settings["method"]["learner"] == cotta.settings["method"]["learner"]
        assert "views" not in named.settings["method"]

    def test_mistakes(self, cli):
        assert "Did you mean 'Strict'" in cli("method=mine.Strikt", status=2).err
        assert "Give a value for method.size" in cli("method=mine.needy", status=2).err
        assert "size: 5\n" in cli("method=mine.needy method.size=5 --cfg job").out


class TestLearnerSettings:
    @pytest.mark.parametrize("plus", ["", "+"])
    def test_an_optimizer_by_its_name(self, experiments, plus):
        line = f"method=sar,roid,retta {plus}method.learner.optimizer=torch.optim.AdamW"
        for experiment in experiments(f"method.learner.optimizer.weight_decay=0.5 {line}"):
            optimizer = built(experiment).learner.optimizer
            assert type(optimizer) is torch.optim.AdamW
            assert optimizer.defaults["weight_decay"] == 0.5
            assert optimizer.defaults["lr"] == experiment.settings["lr"]

    def test_a_name_gives_the_cell_that_a_node_gives(self, experiments):
        node = "{_target_:torch.optim.Adam,_partial_:true}"
        by_name, by_node = experiments(
            f"method=tent method.learner.optimizer=torch.optim.Adam,{node}"
        )
        assert by_name.settings == by_node.settings

    def test_an_argument_alone_changes_the_usual_optimizer(self, experiments):
        (experiment,) = experiments("method=tent method.learner.optimizer.nesterov=true")
        options = built(experiment).learner.optimizer.defaults
        assert (options["momentum"], options["nesterov"]) == (0.9, True)

    def test_they_reach_the_methods_that_descend_and_no_other(self, experiments):
        line = "adapt=[layer1,fc] method.learner.steps=3 method.learner.episodic=true"
        source, *descending = experiments(f"method=source,tent,retta {line}")
        assert source.settings == experiments("method=source")[0].settings
        for learner in (built(experiment).learner for experiment in descending):
            assert {name.partition(".")[0] for name in learner.parameters} == {"layer1", "fc"}
            assert (learner.steps, learner.episodic) == (3, True)


class TestWrap:
    def test_the_factorys_arguments_are_settings_and_its_lr_is_the_rate(self, experiments):
        line = "method=wrap method.factory=mine.setup"
        one, two = experiments(f"{line} method.steps=1,2")
        assert (one.settings["method"]["steps"], two.settings["method"]["steps"]) == (1, 2)
        assert one.settings["method"]["name"] == one.traits.title == "mine.setup"
        assert one.settings["lr"] == one.default_lr == 0.05
        (as_rate,), (as_argument,) = (experiments(f"{line} {k}=0.2") for k in ("lr", "method.lr"))
        assert as_rate.settings == as_argument.settings == one.settings | {"lr": 0.2}

    def test_a_wrapped_tent_equals_the_built_in_one_by_word_and_by_object(self, cli, mine):
        cli("method=wrap method.factory=mine.setup lr=0.2 method.steps=2 output=word", *SMALL)
        cli("method=tent lr=0.2 method.learner.steps=2 output=tent", *SMALL)
        retta.evaluate(*SMALL, "lr=0.2", method=retta.wrap(mine.setup, steps=2), output="object")
        word, tent, given = map(record_in, ("word", "tent", "object"))
        assert word["settings"] == given["settings"]
        assert word["hashes"]["predictions"] == given["hashes"]["predictions"]
        assert word["accuracy"] == tent["accuracy"]
        assert word["calibration_error"] == pytest.approx(tent["calibration_error"], abs=1e-3)

    def test_the_factory_goes_only_to_wrap_and_a_file_can_name_it(self, experiments):
        tent, wrapped = experiments("method=tent,wrap method.factory=mine.setup")
        assert "factory" not in tent.settings["method"]
        Path("method").mkdir()
        Path("method/theirs.yaml").write_text(
            "defaults: [wrap, _self_]\nname: theirs\nfactory: mine.setup\nlr: 0.5"
        )
        (filed,) = experiments("--config-dir . method=theirs")
        assert filed.settings["method"] == wrapped.settings["method"] | {"name": "theirs"}
        assert filed.settings["lr"] == 0.5


@dataclass(frozen=True)
class Sharpen(retta.Tent):
    temperature: float = 0.5


class TestObjects:
    @pytest.mark.parametrize(
        ("words", "method"),
        [
            ("method=retta base=sar", lambda learner: retta.ReTTA(retta.SAR(learner))),
            ("method=cotta", retta.CoTTA),
            ("method=source", retta.Source),
        ],
    )
    def test_one_gets_the_rate_learner_and_row_of_its_built_in(self, experiments, words, method):
        (named,), (given,) = experiments(words), experiments("", method=method)
        assert given.settings["lr"] == given.default_lr == named.settings["lr"]
        assert given.settings["method"]["learner"] == named.settings["method"]["learner"]
        assert given.traits == named.traits

    def test_a_function_is_given_the_fisher_term_that_it_declares(self):
        write_garments(Path("images"), 16)
        words = "data=folder", "data.root=images", "data.clean=images", "corruption=fog"
        words += "batch_size=8", "lr=0.1"
        retta.evaluate(*words, "method=eata", "method.fisher_samples=16", output="named")
        retta.evaluate(
            *words,
            method=lambda learner, fisher: retta.EATA(learner, fisher=fisher),
            output="given",
        )
        named, given = (next(iter(outcomes_in(name).values())) for name in ("named", "given"))
        assert named[1:] == given[1:]

    def test_they_run_beside_named_methods_and_by_their_own_names(self, experiments):
        methods = {"soft": lambda learner: Sharpen(learner, 2), "hard": Sharpen}
        found = [each.settings["method"] for each in experiments("method=source", method=methods)]
        described = [(each["name"], each.get("temperature")) for each in found]
        assert described == [("source", None), ("soft", 2), ("hard", 0.5)]

    def test_a_word_sets_the_argument_of_a_class(self, experiments):
        found = experiments("method.temperature=1,2", method=Sharpen)
        assert [built(experiment).temperature for experiment in found] == [1, 2]

    def test_a_learners_setting_reaches_those_that_may_descend(self, experiments):
        heir = type("Heir", (retta.Source,), {})
        found = experiments("method=norm adapt=all", method={"ours": retta.Source, "heir": heir})
        adapted = [each.settings["method"]["learner"]["adapt"] for each in found]
        assert adapted == ["none", "none", "all"]

    def test_its_rate_is_not_reported_as_changed(self, cli):
        retta.evaluate(*SMALL, method=Sharpen, output="out")
        (record,) = records_in("out")
        assert record["default_lr"] == record["settings"]["lr"] == 0.03 * 8 / 32
        assert "default" not in cli("report out").out

    def test_a_tuned_file_gives_each_its_own_entry(self, experiments, mine):
        Path("tuned.yaml").write_text(
            "methods:\n"
            "- {with: [method=deyo], chosen: [lr=0.1]}\n"
            "- {with: [method=mine.Strict], chosen: [lr=0.2, method.rank=7]}\n"
            "- {with: [method=wrap, method.factory=mine.setup], chosen: [lr=0.3, method.steps=2]}\n"
        )
        methods = {"deyo": retta.DeYO, "strict": mine.Strict, "wrapped": retta.wrap(mine.setup)}
        deyo, strict, wrapped = experiments("tuned=tuned.yaml", method=methods)
        assert [each.settings["lr"] for each in (deyo, strict, wrapped)] == [0.1, 0.2, 0.3]
        assert wrapped.settings["method"]["steps"] == 2
        (searched,) = experiments("tuned=tuned.yaml method=mine.Strict")
        assert (
            built(strict).rank == 7
            and built(strict).plpd_threshold == built(searched).plpd_threshold
        )
        assert strict.origin["tuned"] == ["lr", "method.rank"]
        with pytest.warns(UserWarning, match="keeps its default settings"):
            assert experiments("tuned=tuned.yaml", method=Sharpen)[0].settings["lr"] == 0.03
