"""What a dry run says of jobs that share a GPU."""

import re
from types import SimpleNamespace

import pytest
import torch

from retta.launch import forecast
from retta.launch.launcher import Launcher
from retta.launch.request import Request
from retta.runs.preflight.estimate import Estimate


@pytest.mark.parametrize(
    ("device", "gpus", "minutes", "gigabytes", "trouble"),
    [
        ("cuda", 1, 25, 19, None),
        ("cuda", 2, 25, 19, None),
        ("cuda", 1, 35, 1, "Job 1, 3: if sharing a GPU gains nothing, will not fit Slurm's time"),
        ("cuda", 1, 1, 21, "Job 1, 3: will not fit a GPU like this one together"),
        ("cuda", 2, 1, 21, "Job 1, 3, 4: will not fit a GPU like this one together"),
        ("cpu", 0, 1, 17, "Job 1, 3: will not fit the 32 GB asked of Slurm"),
    ],
)
def test_two_jobs_to_a_gpu_of_40_gb(
    device, gpus, minutes, gigabytes, trouble, monkeypatch, tmp_path
):
    card = SimpleNamespace(total_memory=40 * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(forecast, "describe", str)
    job = Estimate(60 * minutes, gigabytes * 2**30, 0, torch.device(device))
    request = Request(gpus=gpus, memory_gb=32, minutes=60, requeues=1)
    launcher = Launcher("slurm", jobs_per_gpu=2, request=request)
    count, _, *troubles = forecast.forecast([job, None, job, job], launcher, tmp_path)
    assert count == f"3 job(s) will be packed into {1 if gpus == 2 else 2} Slurm job(s)."
    assert [line[: len(trouble or "")] for line in troubles] == ([trouble] if trouble else [])


def test_the_jobs_of_a_pack_share_their_method(cli):
    line = "seed=0,1 method=tent,deyo corruption=fog samples=8 dry_run=true estimate=false"
    out = cli(f"{line} launcher=slurm launcher.gpus=0 launcher.jobs_per_gpu=2").out
    assert re.findall(r"method=(\w+)", out) == ["tent", "tent", "deyo", "deyo"]
