import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

ROOT = Path(__file__).parent.parent

# Tests run side by side, each on one thread; so do the commands they start.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("RETTA_DATA", None)
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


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
