"""A method that a word names by its class."""

import sys
from pathlib import Path

import pytest

from tests.support import records_in

CODE = """
from dataclasses import dataclass
import retta

@dataclass(frozen=True)
class Strict(retta.DeYO):
    entropy_threshold: float = 0.1
    spare: int = 3

def needy(learner, size, shape=(1, 2)):
    return retta.Tent(learner)
"""


@pytest.mark.filterwarnings("ignore:.*updated in")
def test_it_takes_its_parents_settings_and_keeps_its_own(cli):
    Path("strict.py").write_text(CODE)
    words = "model=pocket_gn corruption=fog samples=8 output=out"
    try:
        cli(f"method=deyo,strict.Strict,retta base=strict.Strict method.spare=4 {words}")
        assert "Did you mean 'Strict'" in cli("method=strict.Strikt", status=2).err
        assert "Give a value for method.size" in cli("method=strict.needy", status=2).err
        assert (
            "size: 5\n" in cli("method=strict.needy method.size=5 method.shape=[3] --cfg job").out
        )
    finally:
        sys.modules.pop("strict", None)
    deyo, wrapped, own = (record["settings"] for record in records_in("out"))
    changed = {"name": "strict", "title": "Strict", "_target_": "strict.Strict"}
    assert own["method"] == deyo["method"] | changed | {"entropy_threshold": 0.1, "spare": 4}
    assert own["lr"] == deyo["lr"] and wrapped["method"]["base"] == own["method"] | {"spare": 3}
