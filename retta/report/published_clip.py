"""Published accuracies of OpenAI's CLIP ViT-B/16, and the runs that may be set beside them.

The figures are from ZERO's repository, FarinaMatteo/zero at c609f7c. TDA's are second-hand,
from zhangce01/DPE-CLIP at f57a92b.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from retta.data.domain import CLEAN
from retta.records import Record
from retta.report.departures import of_any_run, of_values
from retta.system.hashing import without_nulls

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
WEIGHTS = "1b961a6511fcec25"  # the start of their `weights_hash`
_INPUT = {"size": 224, "resize": 224, "interpolation": "bicubic"}
_INPUT |= {"mean": [0.48145466, 0.4578275, 0.40821073], "std": [0.26862954, 0.26130258, 0.27577711]}
_MODEL = {"activation": "QuickGELU", "class_names": "imagenet", "input": _INPUT}
_TDA = ((2, 5), (2, 5), (1, 8), (1, 8), (2.363, 7.45))  # α and β


def covers(record: Record) -> bool:
    settings = record["settings"]
    return "class_names" in settings["model"] and settings["data"]["name"] in DATA


def source(record: Record) -> str:
    return "the ZERO and DPE repositories"


def published(record: Record) -> dict[str, float]:
    accuracy = None if departures(record) else _figure(record["settings"])
    return {CLEAN: accuracy} if accuracy else {}


def departures(record: Record) -> list[str]:
    """These methods take one image at a time, so any batch size will do."""
    settings = record["settings"]
    model, scenario = settings["model"], settings["scenario"]
    is_theirs = model["weights"].startswith(WEIGHTS)
    found = list(of_any_run(record, is_theirs))
    if record["partial"]:
        found.append("partial data")
    if settings.get("samples"):
        found.append(f"samples={settings['samples']}")
    if scenario.get("order") != "shuffled" or scenario.get("outliers") or settings.get("stream"):
        found.append(f"scenario={scenario['name']}")
    if is_theirs:
        found += of_values({"model": {key: model.get(key) for key in _MODEL}}, {"model": _MODEL})
    return [*found, *_other_settings(settings)]


def is_papers_row(settings: Mapping[str, Any]) -> bool:
    """Whether the method, its settings and the templates are those of a published figure."""
    return not any(_other_settings(settings))


def _figure(settings: Mapping[str, Any]) -> float | None:
    row = _ROWS.get((settings["method"]["name"], settings["model"].get("templates")), ())
    return dict(zip(DATA, row, strict=False)).get(settings["data"]["name"])


def _other_settings(settings: Mapping[str, Any]) -> Iterator[str]:
    if not _figure(settings):
        yield "no figure for this method with these templates"
        return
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
    yield from of_values({"method": own}, {"method": wanted})
    if method["name"] == "tpt":
        yield from of_values({"lr": settings["lr"]}, {"lr": 5e-3})
