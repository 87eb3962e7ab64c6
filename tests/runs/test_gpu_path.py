"""What the runner does for a GPU, as far as a CPU can show it."""

import itertools
import threading
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn

from retta.config.builder import Builder
from retta.config.command import parse_command
from retta.config.launching import launcher_of
from retta.errors import InputError
from retta.models.classifier import load_classifier
from retta.models.factories import from_pocket
from retta.runs import devices
from retta.runs.resources import Resources
from retta.runs.scoring import async_scorer as behind
from retta.runs.scoring.leg_scorer import Step
from tests.runs.running import (
    Stopper,
    assert_same_results,
    experiment_for,
    failures_of,
    run,
    stopped,
)
from tests.support import record_in

CUDA = torch.device("cuda")


@pytest.fixture
def job():
    return experiment_for(
        "method=tent scenario=mixed corruption=[fog,snow] batch_size=4 samples=12 cosines=5"
    )


@pytest.fixture
def as_if_apart(monkeypatch):
    return lambda: monkeypatch.setattr(behind, "runs_apart", lambda device: True)


def test_scoring_a_step_behind_changes_nothing(job, tmp_path, as_if_apart):
    run(job, tmp_path / "at_once")
    as_if_apart()
    stopped(job, tmp_path / "behind", at=2)
    run(job, tmp_path / "behind")
    assert_same_results(tmp_path / "at_once", tmp_path / "behind")


def test_the_next_step_does_not_wait_for_the_scoring(as_if_apart):
    as_if_apart()
    next_step, scored = threading.Event(), []

    def score(step):
        scored.append((next_step.wait(30), step.logits.tolist(), step.notes))

    with behind.AsyncScorer(score, torch.device("cpu")) as scoring:
        scoring.add(Step(0, None, logits := torch.zeros(1), notes := {"kept": 1}))
        logits += 1
        notes.clear()
        next_step.set()
    assert scored == [(True, [0], {"kept": 1})]


@pytest.mark.parametrize("at", [2, 6])
def test_a_failure_while_scoring_behind_fails_the_cell(job, tmp_path, as_if_apart, at):
    class Full(Stopper):
        def step(self, visit, row):
            if row["step"] == at:
                raise OSError("No space left on device")

    as_if_apart()
    (cause,) = failures_of(job, tmp_path, Full()).values()
    assert "No space left" in cause


def test_a_command_names_its_device_and_precision_once(cli):
    said = cli("method=source seed=0,1 corruption=[fog,snow] samples=2 precision=bf16").err
    assert said.count(f"Running on cpu ({devices.describe(torch.device('cpu'))}) in bf16") == 1


def test_fp32_on_a_gpu_mentions_tf32(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "A card")
    assert "precision=tf32_conv" in devices.announcement(CUDA, "fp32")
    assert devices.announcement(CUDA, "tf32") == "Running on cuda (A card) in tf32"


def test_on_a_cpu_tf32_conv_is_the_cell_of_fp32(cli):
    line = "method=eata method.fisher_samples=4 corruption=fog samples=4"
    cli(line, "precision=tf32_conv", "output=out", "ledger=cells.csv")
    assert record_in("out")["settings"]["precision"] == "fp32"
    assert "scored" not in cli(line, "output=out").err
    assert "scored" not in cli(line, "output=other", "ledger=cells.csv").err
    cli(line, "output=out", "seed=1")
    assert len(list(Path("out/.cache").glob("fisher-*.safetensors"))) == 1


@pytest.mark.parametrize(
    ("words", "has_gpu", "expected"),
    [
        ("device=auto", False, ("auto", "fp32")),
        ("device=auto", True, ("cuda", "tf32_conv")),
        ("device=cpu", True, ("cpu", "fp32")),
        ("launcher=slurm", False, ("cuda", "tf32_conv")),
        ("launcher=slurm device=auto", False, ("cuda", "tf32_conv")),
        ("launcher=slurm launcher.gpus=0", True, ("cpu", "fp32")),
    ],
)
def test_a_cell_of_tf32_conv_can_only_run_on_cuda(monkeypatch, words, has_gpu, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    command = parse_command(f"method=tent precision=tf32_conv {words}".split())
    builder = Builder(Resources())
    _, (composed,) = launcher_of(command.composer, command.composer.sweep(command.axes))
    experiment = builder.experiment(composed)
    assert (experiment.device, experiment.settings["precision"]) == expected
    assert experiment.method.learner(nn.LayerNorm(2)).precision == expected[1]


@pytest.mark.parametrize(("seen_by_torch", "hidden"), list(itertools.product([0, 1], repeat=2)))
def test_a_gpu_that_torch_cannot_use_is_never_passed_over_silently(
    monkeypatch, tmp_path, seen_by_torch, hidden
):
    """With an old driver torch still counts the GPU; a build without CUDA does not."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A card'\n")
    (tmp_path / "nvidia-smi").chmod(0o644 if seen_by_torch else 0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "" if hidden else "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: seen_by_torch)
    with warnings.catch_warnings(record=True, action="always") as said:
        assert devices.resolve_device("auto") == devices.resolve_device("cpu")
    assert ["GPU that torch cannot use" in str(w.message) for w in said] == [True] * (not hidden)
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES" if hidden else "nvidia-smi"):
        devices.resolve_device("cuda")


def test_an_apple_gpu_is_refused_with_the_reason(cli):
    assert "float64" in cli("device=mps", status=2).err


@pytest.mark.parametrize(
    ("norm", "device", "channels_last"),
    [("gn", "cpu", True), ("gn", "cuda", False), ("bn", "cuda", True)],
)
def test_the_layout_suits_the_device_and_the_norm(monkeypatch, norm, device, channels_last):
    classifier, move = load_classifier(lambda: from_pocket(f"pocket_{norm}")), nn.Module.to
    monkeypatch.setattr(nn.Module, "to", lambda self, *_, **layout: move(self, "cpu", **layout))
    classifier.to(torch.device(device))
    images = classifier.prepare(classifier.input.example())
    weight = classifier.network.layer1.conv1.weight
    assert images.is_contiguous() == weight.is_contiguous() == (not channels_last)
