"""The package as users get it, and the commands and code that the README gives them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision

from retta.models.cifar import ARCHITECTURES
from tests.conftest import ROOT
from tests.support import random_images, records_in, slow_but, write_classes

README = (ROOT / "README.md").read_text()
COMMANDS = [
    *re.findall(r"^retta (\S+=.*?)(?: +#.*)?$", README, re.M),
    # Those that the released README gave.
    "method=source,tent,retta corruption=snow samples=640",
    "data=pacs data.root=DIR domain=[cartoon,sketch] model=torchvision model.name=resnet18 "
    "model.num_classes=7 model.checkpoint=FILE",
    "data=cifar10_c data.root=DIR method=tent,rotta scenario=continual",
    "report results/runs --figures figures",
]


@pytest.mark.slow
def test_the_wheel_runs_from_any_folder(tmp_path):
    source, site, empty = (tmp_path / name for name in ("source", "site", "empty"))
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "results", "build", "*.egg-info")
    )
    install = [
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        site,
        source,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    for folder, home in (("retta", "retta"), ("conf", "retta/conf"), ("sweeps", "retta/sweeps")):
        files = (p for p in (source / folder).rglob("*.*") if "__pycache__" not in p.parts)
        assert all((site / home / p.relative_to(source / folder)).exists() for p in files)
    shutil.rmtree(source)
    empty.mkdir()

    def python(*words):
        options = {"cwd": empty, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
        return subprocess.check_output([sys.executable, *words], **options)

    assert python("-c", "import retta; print(retta.__file__)").startswith(str(site))
    words = [
        "-cn",
        "table1",
        "pocket=true",
        "method=retta",
        "seed=0",
        "corruption=fog",
        "samples=4",
    ]
    assert "ReTTA (DeYO, eq15)" in python(site / "bin" / "retta", *words)


def test_run_py_takes_the_same_words(tmp_path):
    command = [sys.executable, ROOT / "run.py", "severity=2", "--cfg", "job"]
    assert "severity: 2" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_the_readmes_library_example():
    (code,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(code.replace("samples=640", "samples=8"), names := {})
    assert names["frame"]["method"].tolist() == ["source", "tent", "retta"]


@pytest.mark.parametrize("command", slow_but(COMMANDS, COMMANDS[1]))
def test_the_readmes_commands(cli, command):
    """Each as written, on a few images and with random weights."""
    if command.startswith("report"):
        cli("method=source corruption=fog samples=2")
        assert "Source" in cli(command).out
        return
    small = "samples=2 output=out"
    if "imagenet_c" in command:
        for folder in ("DIR/fog/3", "DIR/fog/5"):
            write_classes(Path(folder))
        torch.save(torchvision.models.resnet50().state_dict(), "FILE")
        small += " corruption=fog data.partial=true model.checkpoint=FILE"
    if "cifar10_c" in command:
        Path("DIR").mkdir()
        np.save("DIR/fog.npy", random_images(10))
        np.save("DIR/labels.npy", np.arange(10))
        torch.save(ARCHITECTURES["cifar_wrn28"]().state_dict(), "FILE")
        small += " corruption=fog model.checkpoint=FILE"
    if "pacs" in command:
        for folder in ("DIR/cartoon", "DIR/sketch"):
            write_classes(Path(folder), classes="abcdefg", each=1)
        torch.save(torchvision.models.resnet18(num_classes=7).state_dict(), "FILE")
    assert "Top-1 accuracy" in cli(f"{command} {small}").out
    assert {record["samples"] for record in records_in("out")} == {2}
