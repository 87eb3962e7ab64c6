"""Published accuracies of OpenAI's CLIP ViT-B/16, and the runs that may be set beside them.

The figures are from ZERO's repository, FarinaMatteo/zero at c609f7c. TDA's are second-hand,
from zhangce01/DPE-CLIP at f57a92b.
"""

from collections.abc import Mapping
from typing import Any

from retta.catalogue import CLEAN
from retta.hashing import without_nulls
from retta.records import Record

DATA = ("imagenet", "imagenet_a", "imagenet_v2", "imagenet_r", "imagenet_sketch")
_ROWS = {  # by method and templates
    ("source", "single"): (66.73, 47.87, 60.86, 73.98, 46.09),
    ("source", "ensemble80"): (68.34, 49.89, 61.88, 77.65, 48.24),
    ("tpt", "single"): (68.98, 54.77, 63.45, 77.06, 47.94),
    ("tda", "ensemble7"): (69.51, 60.11, 64.67, None, None),
    ("tda", "ensemble80"): (None, None, None, 80.24, 50.54),
    ("zero", "single"): (69.31, 59.61, 64.16, 77.22, 48.40),
    ("zero", "ensemble7"): (71.17, 62.75, 65.23, 80.75, 50.59),
}
_MODEL = {"name": "ViT-B-16-quickgelu", "pretrained": "openai", "class_names": "imagenet"}
_INPUT = {"size": 224, "resize": 224, "interpolation": "bicubic"}
_INPUT |= {"mean": [0.48145466, 0.4578275, 0.40821073], "std": [0.26862954, 0.26130258, 0.27577711]}
_TDA = ((2, 5), (2, 5), (1, 8), (1, 8), (2.363, 7.45))  # α and β


def published(record: Record) -> dict[str, float]:
    """As `paper.published`. These methods take one image at a time, whatever the batch size."""
    settings = record["settings"]
    model, scenario = settings["model"], settings["scenario"]
    if not is_papers_row(settings):
        return {}
    is_comparable = (
        not (record["generated"] or record["partial"] or record["hashes"].get("source"))
        and not (model.get("own_checkpoint") or settings.get("samples") or settings.get("stream"))
        and all(model.get(key) == value for key, value in (_MODEL | {"input": _INPUT}).items())
        and scenario.get("order") == "shuffled"
        and not scenario.get("outliers")
        and settings["corruption"] == CLEAN
    )
    return {CLEAN: accuracy} if is_comparable and (accuracy := _figure(settings)) else {}


def is_papers_row(settings: Mapping[str, Any]) -> bool:
    """Whether the method, its settings and the templates are those of a published figure."""
    return bool(_figure(settings)) and _has_papers_settings(settings)


def _figure(settings: Mapping[str, Any]) -> float | None:
    row = _ROWS.get((settings["method"]["name"], settings["model"].get("templates")), ())
    return dict(zip(DATA, row, strict=False)).get(settings["data"]["name"])


def _has_papers_settings(settings: Mapping[str, Any]) -> bool:
    method, place = without_nulls(settings["method"]), DATA.index(settings["data"]["name"])
    views = {"views": 64, "share": 0.1, "augmix": False}
    adamw = {"_target_": "torch.optim.AdamW", "_partial_": True, "weight_decay": 0.01}
    tda = dict(zip(("alpha", "beta"), _TDA[place], strict=True)) | {"capacity": 3}
    tda |= {"negative_alpha": 0.117, "negative_beta": 1, "negative_capacity": 2}
    papers: dict[str, dict[str, Any]] = {
        "source": {"_target_": "retta.Source"},
        "tpt": {"_target_": "retta.TPT", **views, "steps": 1},
        "tda": {"_target_": "retta.TDA", **views, **tda},
        "zero": {"_target_": "retta.ZERO", **views, "share": 0.3},
    }
    wanted: dict[str, Any] = papers[method["name"]] | {"learner": {"adapt": "none"}}
    if method["name"] == "tda":
        wanted |= {"augmix": True} if place else {"views": 1}
    if method["name"] == "tpt":
        wanted["learner"]["optimizer"] = adamw
    own = {
        key: value for key, value in method.items() if key not in ("name", "title", "default_lr")
    }
    return own == wanted and (method["name"] != "tpt" or settings["lr"] == 5e-3)
