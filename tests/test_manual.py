"""The manual's links lead somewhere, its commands are understood and its examples run."""

import argparse
import re
import runpy
import shlex
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import yaml

import retta
from retta.cli.tools import TOOLS
from retta.config.command import parse_command
from retta.config.composer import Composer
from retta.config.trees import omit
from retta.records.record import Record
from retta.report import figures, tables
from retta.report.measures import MEASURES
from tests.conftest import ROOT
from tests.manual import FENCED, blocks_in, write_files_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def commands_in(page):
    script = "".join(blocks_in(page, "sh")).replace("\\\n", "")
    script = re.sub(r"model=(custom )?\.\.\.", "model=custom model._target_=mine.build", script)
    lines = re.findall(r"^retta (.*)", script, re.MULTILINE)
    return [[word for word in shlex.split(line, comments=True) if word != "..."] for line in lines]


def links_in(page):
    return re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text()))


def anchors_in(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_resolve(page):
    for path, anchor in links_in(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_in(target), f"{path}#{anchor}"


def test_the_readmes_table_lists_every_page():
    listed = re.findall(r"]\((.*?)\)", PAGES[0].read_text().partition("## Manual")[2])
    assert sorted(ROOT / path for path in listed) == [ROOT / "CHANGELOG.md", *PAGES[1:]]


@pytest.mark.parametrize("page", [*filter(commands_in, PAGES)], ids=lambda page: page.stem)
def test_commands_are_understood(page, cli, monkeypatch):
    Path("docs").symlink_to(ROOT / "docs")
    write_files_of(page)
    monkeypatch.syspath_prepend(Path.cwd())
    for first, *rest in commands_in(page):
        if first in TOOLS:
            TOOLS[first](parser := argparse.ArgumentParser())
            parser.parse_args(rest)
            continue
        composer, axes, options = parse_command(rest if first == "tune" else [first, *rest])
        axes = omit(axes, ["trials", "tuned"])  # an earlier command would have written that file
        axes = {key: ["1"] if "interval(" in values[0] else values for key, values in axes.items()}
        if options.config_name and not options.config_dir:  # its rows have tests of their own
            composer = Composer()
            axes = {"data": ["folder"], "data.root": ["."], "model": ["resnet50_bn"]} | axes
        elif options.config_name and first == "tune":
            composer = composer.with_rows([omit(row, ["trials"]) for row in composer.rows()])
        assert composer.sweep(axes)
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    ("name", "methods"),
    [
        ("python", ["boosted", "source", "strict"]),
        ("streams", ["tent"] * 4),
        ("extending", ["alone", "with_retta"]),
    ],
)
def test_a_pages_python_runs_from_top_to_bottom(name, methods, cli, monkeypatch):
    write_files_of(page := ROOT / f"docs/{name}.md")
    monkeypatch.syspath_prepend(Path.cwd())
    code = re.sub(r"samples=\d+", "samples=8", "".join(blocks_in(page, "python")))
    exec(code, names := {"__name__": "__main__"})
    sys.modules.pop("parts", None)
    assert sorted(names["frame"]["method"]) == methods


def test_the_notebook_plots_methods_that_beat_the_source(cli):
    names = runpy.run_path(str(ROOT / "docs/example/notebook.py"), run_name="__main__")
    accuracy, frame = names["accuracy"], names["frame"]
    assert (accuracy["Diverse"] > accuracy["Source"] + 3).all()
    assert frame.query("method == 'diverse'")["updates"].tolist() == [3, 3]
    heights = [bar.get_height() for bars in names["axes"].containers for bar in bars]
    assert sorted(heights) == sorted(frame["accuracy"])
    assert Path("results/runs/notebook/accuracy.png").read_bytes().startswith(b"\x89PNG")


def listed_under(page, head):
    """The names in the first column of the table with this head."""
    (table,) = re.findall(rf"^\| {re.escape(head)}.*\n((?:\|.*\n)+)", page.read_text(), re.M)
    cells = (row.split("|")[1] for row in table.splitlines())
    return [name for cell in cells for name in re.findall(r"`(?:retta )?(\w+)", cell)]


def options_of(group):
    return [path.stem for path in ROOT.glob(f"conf/{group}/*.yaml")]


def keys_of(name):
    return yaml.safe_load((ROOT / f"conf/{name}.yaml").read_text())


GROUPS = [path.name for path in ROOT.glob("conf/*") if path.is_dir() and path.name[0] != "_"]
LISTS = {
    ("python", "In `retta`"): {*retta.__all__, "kit", "contract"},
    ("running", "Key"): {*keys_of("config"), *GROUPS, "adapt"} - {"defaults"},
    ("running", "Command"): {*TOOLS, "tune"},
    ("method", "`method` "): options_of("method"),
    ("method", "`base`"): options_of("base"),
    ("models", "`model=`"): options_of("model"),
    ("streams", "`scenario`"): options_of("scenario"),
    ("data", "`data` "): set(options_of("data")) - {"folder", "domains", "hf", "arrays"},
    ("cluster", "Under `launcher.`"): keys_of("launcher/slurm")["launcher"],
    ("kit", "Trait"): {name for name in vars(retta.Method) if name[0] != "_"} - {"step"},
    ("reports", "`--table`"): tables.KINDS,
    ("reports", "`--metric`"): MEASURES,
    ("tables", "Kind"): figures.KINDS,
    ("records", "Key"): {field.name for field in fields(Record)} ^ {"folder", "format"},
}


@pytest.mark.parametrize(("page", "head"), LISTS)
def test_a_list_is_the_codes(page, head):
    assert sorted(listed_under(ROOT / f"docs/{page}.md", head)) == sorted(LISTS[page, head])


def test_the_architecture_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+(?:\.py|\.yaml|/))`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 40
    assert [n for n in named if not ((ROOT / n).exists() or (ROOT / "retta" / n).exists())] == []
