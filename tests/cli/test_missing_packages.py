"""A host may lack the packages that only some commands need."""

import subprocess
import sys

import pytest

from retta.diagnostics.doctor import checks
from retta.system.optional import MissingPackage

LINE = "method=source corruption=fog samples=2 device=cpu"
SCRIPT = f"""
import sys
sys.modules.update(dict.fromkeys(["wandb", "submitit", "hydra_plugins", "requests"]))
from retta.cli import run
print([run([*"{LINE}".split(), *more]) for more in ([], ["logger=wandb"], ["launcher=local"])])
"""


@pytest.mark.slow
def test_a_serial_run_needs_none_of_them(tmp_path):
    """In a new process, since this one has imported them and Hydra has found its plugins."""
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.stdout.endswith("[0, 2, 2]\n"), done.stderr
    assert "pip install wandb" in done.stderr
    assert "pip install 'hydra-submitit-launcher" in done.stderr


def test_a_launcher_without_submitit_says_so(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "submitit", None)
    assert "pip install submitit" in cli(f"{LINE} launcher=local", status=2).err


@pytest.mark.parametrize(("method", "package"), [("foa", "cma"), ("tpt", "open_clip")])
def test_the_doctor_skips_a_method_whose_package_is_missing(monkeypatch, method, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(MissingPackage, match=package):
        checks.method(method, "cpu")


def test_a_download_without_requests_says_so(cli, monkeypatch):
    from retta.data import download

    monkeypatch.setitem(sys.modules, "requests", None)
    archive = download.Archive("file:///absent.tar", "md5:0", 1)
    monkeypatch.setattr(download, "RELEASES", {"set": download.Release("Set", {"set": archive})})
    assert "pip install requests" in cli("download set data", status=2).err
