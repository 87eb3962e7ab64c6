import gc
import os
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

ROOT = Path(__file__).parent.parent

# Tests run side by side, each on one thread; so do the commands they start.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["RETTA_DEVICE"] = "cpu"  # exact comparisons need it; the CUDA tests name their device
os.environ.pop("RETTA_DATA", None)
torch.set_num_threads(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # the imported libraries; scanning them would take a third of each config's time


@pytest.fixture(scope="session")
def shared():
    """Reference data that is not part of the repository."""
    folder = Path(os.environ.get("RETTA_SHARED", ROOT.parent / "shared")) / "data"
    if not folder.is_dir():
        pytest.skip("the reference data is absent; RETTA_SHARED names its folder")
    return folder


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, from an empty folder. Strings are split into words."""
    from retta.cli import run

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(line, *words, status=0):
        capsys.readouterr()
        outcome = Outcome(run([*line.split(), *map(str, words)]), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        assert "Traceback" not in outcome.err
        return outcome

    return call


@pytest.fixture(scope="session")
def imagenet_model(tmp_path_factory):
    """The overrides for a tiny 1,000-class model with random weights."""
    import timm

    path = tmp_path_factory.mktemp("weights") / "tiny.pt"
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet").state_dict(), path)
    return f"model=timm model.name=test_resnet model.checkpoint={path} model.input.size=32"


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    """The folder of a tiny DistilBERT with random weights."""
    import transformers as hf

    folder = tmp_path_factory.mktemp("distilbert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "not", "very", "book"]
    (folder / "vocab.txt").write_text("\n".join(words))
    hf.DistilBertTokenizer(str(folder / "vocab.txt")).save_pretrained(folder)
    torch.manual_seed(0)
    config = hf.DistilBertConfig(
        vocab_size=10, dim=16, n_layers=2, n_heads=2, hidden_dim=32, initializer_range=0.5
    )
    hf.DistilBertForSequenceClassification(config).save_pretrained(folder)
    return folder
