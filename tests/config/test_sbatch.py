"""The resources that the sbatch script asks for, and the device that follows from them."""

import pytest

from retta.config.composer import Composer
from retta.config.launching import launcher_of
from retta.config.overrides import parse_axes
from retta.errors import InputError

EXTRA = "+hydra.launcher.additional_parameters"


@pytest.fixture(scope="module")
def composer():
    return Composer()


def on_slurm(composer, words):
    return launcher_of(composer, composer.sweep(parse_axes(["launcher=slurm", *words])))


def asked(composer, line):
    """Return the options on GPUs, and the job's device."""
    launcher, (job,) = on_slurm(composer, line.split())
    options = [word for word in launcher.request.command_line().split() if word.startswith("--g")]
    return " ".join(options), job.config["device"]


@pytest.mark.parametrize(
    ("line", "options", "device"),
    [
        ("launcher.gpus=2 launcher.gpu_type=a100", "--gres=gpu:a100:2", "cuda"),
        (
            "launcher.gpus=null launcher.gpu_type=1g.10gb launcher.gres=tmp:10G",
            "--gres=gpu:1g.10gb:1,tmp:10G",
            "cuda",
        ),
        ("launcher.gres=gpu:a100:1", "--gres=gpu:a100:1", "cuda"),
        ("launcher.gres=gpumem:20g", "--gpus-per-node=1 --gres=gpumem:20g", "cuda"),
        ("launcher.gpus=0 launcher.gres=gpu:0 launcher.constraint=nogpu", "--gres=gpu:0", "cpu"),
        ("launcher.gpus=0 launcher.constraint=gpu", "", "cuda"),
        ("launcher.gpus=0 hydra.launcher.gres=gpu:1", "--gres=gpu:1", "cuda"),
        (f"launcher.gpus=null {EXTRA}.gpus=h100:1", "--gpus=h100:1", "cuda"),
        ("launcher.gpus=0 hydra.launcher.gpus_per_task=1 device=cpu", "--gpus-per-task=1", "cpu"),
    ],
)
def test_gpus_are_asked_for_once_and_the_device_follows(composer, line, options, device):
    assert asked(composer, line) == (options, device)


@pytest.mark.parametrize(
    ("word", "jobs"),
    [
        ("launcher.gpus=0", 2),
        ("launcher.gpus=4", 8),
        ("launcher.gres='gpu:a100:2,tmp:10'", 4),
        ("launcher.gres=gpu:a100", 2),
        ("launcher.gres=mps:50", 2),
        (f"{EXTRA}.gpus=h100:3", 6),
    ],
)
def test_a_slurm_job_runs_two_jobs_for_each_gpu_that_it_asks_for(composer, word, jobs):
    assert on_slurm(composer, [word, "launcher.jobs_per_gpu=2"])[0].pack_size == jobs


def test_hydras_own_choice_of_the_launcher_is_followed(composer):
    words = ["hydra/launcher=submitit_slurm", "hydra.launcher.gpus_per_node=2", "device=auto"]
    launcher, (job,) = launcher_of(composer, composer.sweep(parse_axes(words)))
    assert (launcher.kind, launcher.request.gpus, job.config["device"]) == ("slurm", 2, "cuda")


def test_more_jobs_than_cores_get_a_warning(composer):
    with pytest.warns(UserWarning, match="9 jobs will share 8 core"):
        on_slurm(composer, ["launcher.jobs_per_gpu=9"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["launcher.gpu_type=a100", "launcher.gres=gpu:1"], "Keep one"),
        (["launcher.gres=gpu:1", f"{EXTRA}.gpus=1"], "Keep one"),
        (["launcher.setup='#SBATCH --gpus 1'"], "additional_parameters"),
        (["launcher.minutes=null"], "launcher.minutes|timeout_min"),
        (["launcher.poll_seconds=-1"], "launcher.poll_seconds"),
        (["launcher.gpu_type=a100:2"], "one name"),
        (["launcher.gres=[gpu:1,tmp:1]"], "inner quotes"),
        (["launcher.constraint='a100\necho hello'"], "line break"),
        (["launcher.setup=[1]"], "shell line"),
        (["launcher.jobs_per_gpu=0"], "at least 1"),
        (["launcher.split=domain"], "true or false"),
    ],
)
def test_a_request_that_sbatch_would_misread_is_refused(composer, words, message):
    with pytest.raises(InputError, match=message):
        on_slurm(composer, words)
