"""One look at a command names all that it lacks."""

import os
import re
import shutil
from pathlib import Path

import pytest
import timm

from retta.errors import Complaints, InputError, require
from tests.support import write_classes


def listed(err):
    return re.findall(r"^  \d+\. (.*)", err, re.MULTILINE)


def assert_lists(err, *parts):
    """Each part once, and nothing else."""
    assert [sum(part in line for line in listed(err)) for part in parts] == [1] * len(parts), err
    assert len(listed(err)) == len(parts), err


@pytest.fixture
def downloads(monkeypatch):
    """The names that were asked of a hub that cannot be reached, on a machine without Slurm."""
    asked, which = [], shutil.which

    def refuse(name, **_):
        asked.append(name)
        raise ConnectionError("no route")

    monkeypatch.setattr(timm, "create_model", refuse)
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "sbatch" else which(name))
    return asked


@pytest.mark.parametrize("dry_run", [True, False])
def test_an_empty_account_hears_everything_at_once(cli, downloads, dry_run):
    Path("file").touch()
    line = f"-cn table1 method=tent,eata launcher=slurm output=file/out dry_run={dry_run}"
    err = cli(f"{line} launcher.minutes=77", status=2).err
    missing = ["retta download imagenet_c", "data.clean=DIR", "model.checkpoint=", "output=DIR"]
    assert_lists(err, *missing, *([] if dry_run else ["sbatch"]))
    assert ("--time=77" in err) == dry_run and err.count("sbatch is not on PATH") == 1
    assert downloads == ["resnet50.tv_in1k"]


def test_the_gaps_of_a_tree_are_named_once_each(cli, downloads):
    for name in ("fog", "snow"):
        write_classes(Path("tree", name, "5"), each=1)
    write_classes(Path("clean"), each=1)
    line = "data=imagenet_c data.root=tree data.clean=clean method=eata seed=0,1"
    err = cli(f"{line} corruption=fog,snow,frost,contrast", status=2).err
    gaps = "lacks frost/5, contrast/5", "3 images, not 50,000. Nor are snow/5 whole"
    assert_lists(err, *gaps, "method.fisher_samples=3", "No weights")


@pytest.mark.parametrize("root", ["", "data.root=nowhere"])
def test_the_rest_is_checked_beside_data_that_cannot_even_be_built(cli, root):
    err = cli(f"data=pacs {root} model=pocket_bn method=tent,memo method.views=0", status=2).err
    assert_lists(err, "nowhere" if root else "data.root=PATH", "views")


def test_a_folder_that_may_not_be_written_to_stops_only_unfinished_work(cli, monkeypatch):
    line, access = "method=source corruption=fog samples=4 output=out", os.access
    cli(line)
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK and access(path, mode))
    assert "Top-1" in cli(line).out
    (message,) = cli(f"{line} seed=1 dry_run=true", status=2).err.splitlines()
    assert message.startswith("error: You may not write to") and "output=DIR" in message


def test_complaints_are_joined_without_repeats_and_a_single_one_stays_as_it_is():
    def check(*messages):
        with Complaints() as complaints:
            for message in messages:
                complaints.passes(require, False, message)

    with pytest.raises(InputError, match=r"^A\.$"):
        check("A.", "A.")
    with pytest.raises(InputError) as caught, Complaints() as outer:
        outer.passes(check, "A.", "B.")
        check("B.", "C.")
    assert listed(str(caught.value)) == ["A.", "B.", "C."]
    with pytest.raises(KeyboardInterrupt), Complaints() as outer:
        outer.passes(check, "A.")
        raise KeyboardInterrupt
