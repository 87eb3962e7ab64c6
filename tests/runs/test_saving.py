"""How often an episode is saved. The clocks are made up."""

import pytest

from retta.runs import checkpoints
from retta.runs.saving import SaveBudget
from tests.runs.running import Stopper, experiment_for, failures_of, run
from tests.support import outcomes_in, slow_but

LINE = "method=source corruption=noise batch_size=1 samples=16"


@pytest.mark.parametrize("bytes_a_second", [100e6, 2e9])
def test_a_state_that_grows_to_6_gb_never_takes_more_than_its_share(bytes_a_second):
    budget, now, costs = SaveBudget(0), 0, []
    while now < 20_000:
        now += 120
        if now >= budget.affords_at(size := min(now * 20e6, 6e9)):
            costs.append(size / bytes_a_second)
            budget.spend(costs[-1], size)
            now += costs[-1]
        assert sum(costs) <= 0.05 * now
    assert sum(costs) > 0.02 * now


@pytest.fixture
def saves_of(tmp_path, monkeypatch):
    """The step of each save, by a clock on which a step takes a second and a save half of one."""

    def saves_of(line, logger, checkpoint_seconds):
        saves, save = [], checkpoints.save
        with monkeypatch.context() as patch:
            patch.setattr(checkpoints, "save", lambda *a: saves.append(logger.steps) or save(*a))
            clock = lambda: logger.steps + len(saves) / 2  # noqa: E731
            run(
                experiment_for(line),
                tmp_path,
                logger,
                clock=clock,
                checkpoint_seconds=checkpoint_seconds,
            )
        return saves

    return saves_of


@pytest.mark.parametrize("scenario", slow_but(["mild", "continual"], "mild"))
def test_saves_are_spaced_by_their_cost_across_legs_and_episodes(saves_of, scenario):
    saves = saves_of(f"{LINE} scenario={scenario}", Stopper(), 1)
    assert saves == [1, 19, 29, 38, 48]  # 9.5 steps pay for a save


def test_the_interval_runs_on_across_short_domains(saves_of):
    assert saves_of(f"{LINE} samples=8 scenario=continual", Stopper(), 11) == [11, 22]


def test_zero_seconds_saves_every_step(saves_of):
    assert saves_of(f"{LINE} samples=2", Stopper(), 0) == [1, 2, 3, 4, 5, 6]


def test_a_signal_saves_whatever_the_budget(saves_of, tmp_path):
    with pytest.raises(BaseException, match="SIGUSR2"):
        saves_of(LINE, Stopper(at=3), 1)
    assert run(experiment_for(LINE), tmp_path) == 45


class Crashing(Stopper):
    def step(self, visit, row):
        if self.steps == self.at - 1 and row["step"] != self.latest:
            raise SystemExit
        super().step(visit, row)


@pytest.mark.parametrize(
    "scenario", slow_but(["continual", "lifelong", "gradual", "mixed"], "continual", "mixed")
)
def test_a_kill_costs_at_most_checkpoint_seconds_though_each_domain_is_shorter(tmp_path, scenario):
    """By a clock on which a step takes a second, and a domain two."""
    line = f"method=tent corruption=noise batch_size=2 samples=4 scenario={scenario} severity=2"
    job = experiment_for(f"{line} checkpoint_seconds=2.5")
    total = run(job, tmp_path / "whole")
    crashing = Crashing(at=total)
    assert failures_of(job, tmp_path / "parts", crashing, clock=lambda: crashing.steps)
    assert total >= 6 and run(job, tmp_path / "parts") - 1 <= 2.5
    assert outcomes_in(tmp_path / "parts") == outcomes_in(tmp_path / "whole")
