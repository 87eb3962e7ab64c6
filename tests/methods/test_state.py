"""Methods in ordinary PyTorch: all their state is saved, or they are said to be unsaveable."""

import copy
import enum
import itertools
import json
import logging
import random
import threading
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import retta
from retta import kit
from retta.learner.norms import evaluating
from retta.methods.state import MethodState, Unsaveable, added_tensors, outside_kept

Pair = namedtuple("Pair", "first second")
Mode = enum.Enum("Mode", "EARLY LATE")
SEEN = []


@dataclass
class Entry:
    logits: torch.Tensor
    age: int = 0


@dataclass(slots=True)
class Tally:
    total: float = 0.0


def network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3)
        return nn.Sequential(*layers).eval()


def batches():
    return list((2 * torch.randn(6, 5, 4, generator=torch.Generator().manual_seed(1)) + 1).unbind())


def descend(optimizer, logits):
    optimizer.zero_grad()
    kit.entropy(logits).mean().backward()
    optimizer.step()
    return logits


class Idiom(retta.Method):
    """`prepare(self, model)` is its constructor, and returns its step."""

    def __init__(self, learner, prepare):
        self.learner = learner
        self.run = prepare(self, learner.model)

    def step(self, inputs):
        return self.run(inputs)


def teacher(self, model):
    self.teacher = copy.deepcopy(model)

    def step(x):
        descend(self.learner.optimizer, model(x))
        for average, current in zip(self.teacher.parameters(), model.parameters(), strict=True):
            average.data = 0.5 * average.data + 0.5 * current.data
        with torch.no_grad():
            return self.teacher(x)

    return step


def adam_with_a_schedule(self, model):
    self.adapter = nn.Linear(3, 3)
    self.optimizer = torch.optim.Adam([*self.adapter.parameters(), model[1].weight], 0.1)
    self.schedule = torch.optim.lr_scheduler.StepLR(self.optimizer, 1, 0.5)

    def step(x):
        logits = descend(self.optimizer, self.adapter(model(x)))
        self.schedule.step()
        return logits

    return step


def made_during_steps(self, model):
    def step(x):
        if self.learner.counts["steps"] % 4 == 1:
            self.student = copy.deepcopy(model).requires_grad_()
            self.optimizer = torch.optim.AdamW(self.student.parameters(), 0.1)
        if not hasattr(self, "student"):
            return model(x)
        return descend(self.optimizer, self.student(x))

    return step


def reloaded_optimizer(self, model):
    self.optimizer = torch.optim.SGD(model[1].parameters(), 0.5, momentum=0.9)
    self.first = copy.deepcopy((model.state_dict(), self.optimizer.state_dict()))

    def step(x):
        if self.learner.counts["steps"] in (1, 4):
            model.load_state_dict(self.first[0])
            self.optimizer.load_state_dict(self.first[1])
        return descend(self.optimizer, model(x))

    return step


def gathered_gradients(self, model):
    def step(x):
        logits = model(x)
        kit.entropy(logits).mean().backward()
        if self.learner.counts["steps"] % 2:
            self.learner.optimizer.step()
            self.learner.optimizer.zero_grad()
        return logits

    return step


def changed_model(self, model):
    def step(x):
        model[0].weight.data.mul_(0.9)  # a frozen weight
        model[1].eps += 0.1
        model[1].track_running_stats = True
        model[3] = nn.Sequential(model[3], nn.Linear(3, 3))
        return model(x)

    return step


def containers(self, model):
    self.bank, self.recent, self.by_class = [], deque(maxlen=2), defaultdict(list)
    self.counts, self.seen, self.tally, self.log = Counter(), set(), Tally(), logging.getLogger()
    self.array, self.options = np.zeros(3), SimpleNamespace(scale=np.float32(1))

    def step(x):
        z = model(x).detach()
        label = int(z[0].argmax())
        self.bank = [Entry(entry.logits, entry.age + 1) for entry in self.bank] + [Entry(z)]
        self.recent.append(Pair(z[0], z.shape))
        self.by_class[label].append(z.numpy().copy())
        self.counts[label] += 1
        self.seen.add(len(self.bank))
        self.tally.total += float(z.sum())
        self.array += z[0].numpy()
        self.options.scale *= np.float32(1.5)
        self.learner.memory["history"] = [*self.learner.memory.get("history", []), label]
        z = z + sum(entry.age * entry.logits for entry in self.bank) + self.recent[0].first
        z = z + torch.tensor(sum(self.by_class[label]) + self.array) * float(self.options.scale)
        history = len(self.learner.memory["history"])
        return z + self.counts[label] + sum(self.seen) + self.tally.total + history

    return step


def views(self, model):
    def step(x):
        if not hasattr(self, "table"):
            self.table = torch.zeros(3, 2).T
            self.row = self.table[1]
        self.row += model(x).detach()[0]
        return model(x) + self.table.sum(0)

    return step


def chance(self, model):
    self.offset, self.torch = torch.randn(3), torch.Generator().manual_seed(1)
    self.numpy, self.old, self.python = (
        np.random.default_rng(1),
        np.random.RandomState(1),
        random.Random(1),
    )

    def step(x):
        of_its_own = self.numpy.random() + self.old.randn() + self.python.gauss(0, 1)
        of_globals = np.random.rand() + random.random() + torch.rand(())
        noise = torch.randn(3, generator=self.torch)
        return model(x) + self.offset + noise + of_its_own + of_globals

    return step


def closure_and_hook(self, model):
    calls, features = 0, {}
    model[2].register_forward_hook(lambda *call: features.update(latest=call[2]))

    def step(x):
        nonlocal calls
        calls += 1
        earlier = features["latest"].detach().sum() if features else 0
        return descend(self.learner.optimizer, model(x)) + calls + earlier

    return step


IDIOMS = [
    *(teacher, adam_with_a_schedule, made_during_steps, reloaded_optimizer, gathered_gradients),
    *(changed_model, containers, views, chance, closure_and_hook),
]
every_idiom = pytest.mark.parametrize("idiom", IDIOMS)


def built(idiom, **options):
    learner = retta.Learner(network(), 0.5, **options)
    with learner.seeded("construction"):
        return Idiom(learner, idiom)


def run(method, inputs):
    return torch.stack([method(batch) for batch in inputs])


def saved(state):
    return safetensors.torch.load(safetensors.torch.save(state.live()))


@every_idiom
def test_a_method_that_is_resumed_after_every_step_predicts_as_an_unbroken_one(idiom):
    whole, checkpoint = built(idiom), None
    for batch, expected in zip(batches(), run(whole, batches()), strict=True):
        method = built(idiom)
        state = MethodState(method)
        if checkpoint:
            state.load(checkpoint)
        assert method(batch).equal(expected)
        checkpoint = saved(state)
    assert method.learner.counts == whole.learner.counts


@every_idiom
def test_paused_steps_leave_nothing_behind(idiom):
    method, logits = built(idiom), []
    state = MethodState(method)
    for batch in batches():
        with state.paused():
            method(-batch)
        logits.append(method(batch))
    assert torch.stack(logits).equal(run(built(idiom), batches()))


@pytest.mark.parametrize("idiom", [teacher, adam_with_a_schedule, containers, closure_and_hook])
def test_resets_within_a_stream_are_complete(idiom):
    fresh = [run(built(idiom), batches()[start : start + 2]) for start in range(5)]
    assert run(retta.RDumb(built(idiom), 2), batches()).equal(torch.cat(fresh[::2]))
    episodic = built(idiom, episodic=True)
    assert run(episodic, batches()[:5]).equal(torch.stack([each[0] for each in fresh]))
    assert episodic.learner.counts["steps"] == 5


def test_a_module_from_outside_starts_each_episode_alike_and_a_log_is_kept():
    adapter, log = nn.Linear(3, 3), []
    optimizer = torch.optim.Adam(adapter.parameters(), 0.1)

    def outsider(self, model):
        log.append("built")
        return lambda x: descend(optimizer, adapter(model(x)))

    def episode():
        with outside_kept([outsider]):
            return run(built(outsider), batches())

    assert episode().equal(episode())
    assert log == ["built", "built"]


def test_chance_follows_the_seed_alone():
    first = run(built(chance), batches())
    torch.manual_seed(5), np.random.seed(5), random.seed(5)
    assert run(built(chance), batches()).equal(first)
    assert not built(chance, seed=1).offset.equal(built(chance).offset)


def test_unchanged_weights_are_left_out_of_the_state():
    method = built(teacher)
    method.table = torch.ones(100_000)
    state = MethodState(method)
    run(method, batches())
    assert sum(tensor.nbytes for tensor in state.live().values()) < 20_000


def test_a_method_on_the_meta_device_has_a_state():
    method = Idiom(retta.Learner(network().to("meta")), teacher)
    assert MethodState(method).live()


def keeps(make, use=lambda kept: None):
    def prepare(self, model):
        self.kept = make()

        def step(x):
            self.latest = use(self.kept)
            return model(x).detach()

        return step

    return prepare


def summed_loss(self, model):
    def step(x):
        self.loss = getattr(self, "loss", 0) + kit.entropy(model(x)).mean()
        return model(x)

    return step


@pytest.mark.parametrize(
    ("idiom", "reason"),
    [
        (keeps(itertools.count, next), r"self\.kept \(of type count\) hides"),
        (keeps(lambda: (n for n in range(9)), next), "generator"),
        (keeps(threading.Lock), "lock"),
        (keeps(list, lambda _: lambda: 0), r"self\.latest \(of type function\) was made during"),
        (keeps(list, lambda _: Mode.LATE), "Mode"),
        (keeps(list, lambda _: torch.eye(2).to_sparse()), "hides its state"),
        (keeps(list, lambda _: SEEN.append(1)), r"test_state\.SEEN, which lies outside"),
        (summed_loss, r"self\.loss keeps its graph"),
    ],
)
def test_state_that_might_not_be_all_there_is_not_saved(idiom, reason):
    method = built(idiom)
    state = MethodState(method)
    method(batches()[0])
    with pytest.raises(Unsaveable, match=reason):
        state.live()


def test_a_step_that_cannot_be_undone_is_refused():
    method = built(keeps(lambda: (n for n in range(9)), next), episodic=True)
    with pytest.raises(Unsaveable, match=r"cannot be undone, as self\.kept"):
        method(batches()[0])


def test_a_state_fits_only_a_method_that_was_built_alike():
    unseeded = keeps(lambda: np.random.default_rng().random(3))
    for first, second in ((teacher, views), (unseeded, unseeded)):
        with pytest.raises(Unsaveable, match="not built just as"):
            MethodState(built(second)).load(saved(MethodState(built(first))))
    with pytest.raises(Unsaveable, match="only the learner's state"):
        MethodState(built(teacher)).load(built(teacher).learner.state_dict())


@pytest.mark.parametrize("cls", [("functools", "partial"), ("os", "getcwd"), ("absent", "Entry")])
def test_a_state_makes_nothing_but_data(cls):
    idiom = keeps(list, lambda _: Entry(None))
    method = built(idiom)
    state = MethodState(method)
    method(batches()[0])
    tensors = saved(state)
    text = tensors["objects/changes"].numpy().tobytes().decode()
    edited = text.replace(json.dumps([__name__, "Entry"]), json.dumps(cls))
    tensors["objects/changes"] = torch.tensor(list(edited.encode()), dtype=torch.uint8)
    with pytest.raises(Unsaveable, match="does not fit"):
        MethodState(built(idiom)).load(tensors)


@pytest.mark.parametrize(
    ("idiom", "forward", "updates"), [(teacher, 60, 6), (gathered_gradients, 30, 3)]
)
def test_passes_and_updates_outside_the_learner_are_counted(idiom, forward, updates):
    method = built(idiom)
    run(method, batches())
    expected = {"steps": 6, "forward": forward, "backward": 30, "updates": updates}
    assert method.learner.counts == expected


def kits_teacher(self, model):
    averaged = kit.Teacher(self.learner, 0.5)

    def step(x):
        logits = self.learner.predict(x)
        target = averaged.predict(x, kit.stored)  # between a pass and its gradient
        self.learner.descend(self.learner.gradient(kit.entropy(logits).mean(), len(x)))
        averaged.update()
        return target

    return step


def lagging_teacher(self, model):
    self.teacher = copy.deepcopy(model).eval()

    def step(x):
        descend(self.learner.optimizer, model(x))
        logits = self.teacher(x).detach()
        self.teacher[1].bias.data.lerp_(model[1].bias.data, 0.5)
        return logits

    return step


@pytest.mark.parametrize("idiom", [kits_teacher, lagging_teacher, reloaded_optimizer])
def test_the_model_that_predicts_is_found(idiom):
    method, (*earlier, last) = built(idiom), batches()
    run(method, earlier)
    with method.predicting(last) as (model, statistics), evaluating(model, statistics):
        logits = model(last)
    assert logits.equal(method(last))


def test_modules_on_the_method_count_as_added_unless_they_copy_the_model():
    assert added_tensors(built(adam_with_a_schedule)).keys() == {"adapter.weight", "adapter.bias"}
    assert not added_tensors(built(teacher))
