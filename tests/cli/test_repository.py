"""Reading each config file once gives what Hydra gives by reading it every time."""

from hydra._internal.config_repository import ConfigRepository
from omegaconf import OmegaConf

from retta.cli import composer as module
from retta.config.composer import Composer


def test_no_job_leaves_a_trace_in_the_next(tmp_path, monkeypatch):
    lines = ["method=retta base=sar base.radius=0.5 +model.size=1", "method=retta base=sar", ""]
    for folder in ("one", "two"):
        (tmp_path / folder / "method").mkdir(parents=True)
        (tmp_path / folder / "method/mine.yaml").write_text(f"name: {folder}")
        lines.append(f"hydra.searchpath=[file://{tmp_path / folder}] method=mine")
    ours = Composer()
    monkeypatch.setattr(module, "ReadOnceRepository", ConfigRepository)
    stock = Composer()
    for words in map(str.split, lines):
        got, expected = (OmegaConf.to_container(each.compose(words)) for each in (ours, stock))
        assert got == expected
