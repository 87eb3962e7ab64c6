"""Online test-time adaptation: ReTTA and the methods around it."""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# A line here exports a name. It is imported on first use, so that reports start without torch.
if TYPE_CHECKING:
    from retta.api import evaluate as evaluate
    from retta.api import make_method as make_method
    from retta.data.domain import Domain as Domain
    from retta.errors import InputError as InputError
    from retta.learner.learner import Learner as Learner
    from retta.methods.aea import AEA as AEA
    from retta.methods.asr import ASR as ASR
    from retta.methods.cmf import CMF as CMF
    from retta.methods.cotta import CoTTA as CoTTA
    from retta.methods.deyo import DeYO as DeYO
    from retta.methods.eata import EATA as EATA
    from retta.methods.eata import ETA as ETA
    from retta.methods.foa import FOA as FOA
    from retta.methods.imse import IMSE as IMSE
    from retta.methods.lame import LAME as LAME
    from retta.methods.memo import MEMO as MEMO
    from retta.methods.method import Method as Method
    from retta.methods.note import NOTE as NOTE
    from retta.methods.ptta import PTTA as PTTA
    from retta.methods.rdumb import RDumb as RDumb
    from retta.methods.recap import ReCAP as ReCAP
    from retta.methods.rem import REM as REM
    from retta.methods.retta import ReTTA as ReTTA
    from retta.methods.roid import ROID as ROID
    from retta.methods.rotta import RoTTA as RoTTA
    from retta.methods.sar import SAR as SAR
    from retta.methods.spa import SPA as SPA
    from retta.methods.t3a import T3A as T3A
    from retta.methods.tda import TDA as TDA
    from retta.methods.tea import TEA as TEA
    from retta.methods.tent import EntropyFilter as EntropyFilter
    from retta.methods.tent import Tent as Tent
    from retta.methods.tpt import TPT as TPT
    from retta.methods.unadapted import Norm as Norm
    from retta.methods.unadapted import Source as Source
    from retta.methods.wrapped import wrap as wrap
    from retta.methods.zero import ZERO as ZERO
    from retta.methods.zerosiam import ZeroSiam as ZeroSiam
    from retta.models.zero_shot import ZeroShot as ZeroShot
    from retta.report.frame import load_results as load_results
    from retta.report.inputs import load_predictions as load_predictions
    from retta.score.estimators import score_matching as score_matching
    from retta.streams.schedules import Leg as Leg
    from retta.theory import entropy_at_energy as entropy_at_energy


def _homes() -> dict[str, str]:
    """Return the module of each name that is imported above."""
    tree = ast.parse(Path(__file__).read_text(encoding="utf-8"))
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    return {name.asname: str(node.module) for node in imports for name in node.names if name.asname}


_HOMES = _homes()
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "kit":
        return import_module("retta.kit")
    if name not in _HOMES:
        raise AttributeError(f"module 'retta' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
