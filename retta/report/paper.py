"""The accuracies published by Park et al. (2025), and the runs that may be set beside them."""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from retta.data.domain import CLEAN, TEST_CORRUPTIONS
from retta.records import Record
from retta.report.departures import of_any_run, of_values
from retta.report.naming import base_of, flat
from retta.system.hashing import without_nulls

AVERAGE = "average"
_DATA = ("imagenet_c", "imagenet_r", "imagenet_v2", "imagenet_sketch")
_MODELS = {
    "resnet50.tv_in1k": ["resnet50_bn"],
    "resnet50_gn.a1h_in1k": ["resnet50_gn"],
    # The paper does not say which ViT-B it ran on ImageNet-R.
    "vit_base_patch16_224.augreg_in21k_ft_in1k": ["vit_b_augreg", "vit_b"],
    "vit_base_patch16_224.augreg2_in21k_ft_in1k": ["vit_b_augreg2"],
}
WEIGHTS = {  # the start of each one's `weights_hash`; that of the GroupNorm model is not known
    "39dd9c382eeb3f1f": "resnet50.tv_in1k",
    "cca61300f782f182": "vit_base_patch16_224.augreg_in21k_ft_in1k",
    "5d9ddb67ea5da8ef": "vit_base_patch16_224.augreg2_in21k_ft_in1k",
}
_OF_STREAM = ("batch_size", "scenario.order", "scenario.imbalance", "scenario.schedule")
_STREAMS = {
    "mild": (64, "shuffled", None, None),
    "lifelong": (64, "shuffled", None, "lifelong"),
    "label_shift": (64, "label_shift", 500_000, None),
    "batch_size_1": (1, "shuffled", None, None),
}
_INPUT = {"size": 224, "resize": 256, "interpolation": "bilinear"}
_INPUT |= {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
# Keys that choose among the paper's rows, change no result or are checked apart.
_FREE = {"name", "title", "estimator", "ssm", "tcc", "chunk", "ssm_fraction", "base", "default_lr"}
_METHOD_SETTINGS = {
    "entropy": "shannon",
    **{"max_similarity": 0.05, "fisher_weight": 2000, "fisher_samples": 2000},  # EATA
    **{"radius": 0.05, "recovery_threshold": 0.2 / math.log(1000), "full_recovery": False},  # SAR
    "entropy_margin": 0.4,  # DeYO
    **{"views": 64, "prior_strength": 16},  # MEMO
    **{"buffer_size": 10_000, "restart_share": 0.05, "steps": 20, "step_size": 0.1, "noise": 0.01},
    **{"energy_weight": 1, "cosine_weight": 25, "confidence_threshold": 0.99},  # AEA
    **{"lambda2": 1, "balance": "paper", "directions": "gaussian"},  # ReTTA
}


def covers(record: Record) -> bool:
    """Corruptions that are made from ImageNet's images are easily taken for ImageNet-C."""
    data = record["settings"]["data"]["name"]
    return data in _DATA or (data == "imagenet" and record["generated"])


def source(record: Record) -> str:
    return "the ReTTA paper"


def published(record: Record) -> dict[str, float]:
    """The paper's row for this run, by corruption. Empty unless the protocol is the paper's."""
    return {} if any(_departures(record)) else _row(record)


def departures(record: Record) -> list[str]:
    if found := list(dict.fromkeys(_departures(record))):
        return found
    return [] if _row(record) else ["no figure for this model, scenario and severity"]


def text_study() -> str:
    rows = matching("other", {"table": ["appendix-7"]})
    figures = ", ".join(
        f"{'Books ' * ('books' in row['data'])}{row['method']} {row['accuracy']}" for row in rows
    )
    return f"With its own unreleased model and sample of reviews, the paper reports: {figures}."


def _row(record: Record) -> dict[str, float]:
    settings = record["settings"]
    data, scenario = settings["data"]["name"], settings["scenario"]["name"]
    scenario += "_clean_after" * bool(record["after"])
    wanted = {"scenario": [scenario], "model": _MODELS[str(_checkpoint(settings["model"]))]}
    wanted["method"] = [row_name(settings["method"])]
    if data == "imagenet_c":
        for row in matching("imagenet_c", wanted | {"severity": [record["severity"]]}):
            return {name: row[name] for name in TEST_CORRUPTIONS} | {
                AVERAGE: row["printed_average"]
            }
    if record["severity"] == (5 if data == "imagenet_c" else None):
        for row in matching("other", wanted | {"data": [data]}):
            return {AVERAGE if data == "imagenet_c" else CLEAN: row["accuracy"]}
    return {}


def _checkpoint(model: Mapping[str, Any]) -> str | None:
    """Which of the paper's weights it has: by their content, or if that is unknown by name."""
    if known := WEIGHTS.get(model["weights"][:16]):
        return known
    goes_by_name = model.get("name") in _MODELS.keys() - WEIGHTS.values()
    return model["name"] if goes_by_name and not model.get("own_checkpoint") else None


def _departures(record: Record) -> Iterator[str]:
    settings = record["settings"]
    model, scenario, method = settings["model"], settings["scenario"], settings["method"]
    checkpoint = _checkpoint(model)
    yield from of_any_run(record, bool(checkpoint))
    if record["partial"]:
        yield "partial data"
    if record["corruption"] is None:
        yield "natural domains"
    whole = 100_000 if scenario.get("order") == "label_shift" else 50_000
    if settings.get("samples") not in (None, whole):
        yield f"samples={settings['samples']}"
    if scenario["name"] not in _STREAMS:
        yield f"scenario={scenario['name']}"
        return
    ours, theirs = flat(settings), dict(zip(_OF_STREAM, _STREAMS[scenario["name"]], strict=True))
    yield from of_values({key: ours.get(key) for key in theirs}, theirs)
    if settings.get("stream") not in (None, list(TEST_CORRUPTIONS)):
        yield "another sequence of corruptions"
    if not any(matching(name, {"method": [row_name(method)]}) for name in ("imagenet_c", "other")):
        yield "no figure for this method"
    elif checkpoint:  # the paper has no settings for any other model
        yield from of_values({"model.input": model.get("input")}, {"model.input": _INPUT})
        yield from other_settings(settings, "vit" in checkpoint)


def other_settings(settings: Mapping[str, Any], is_vit: bool) -> Iterator[str]:
    """Where the rate or the method's settings are not the paper's."""
    method, size = without_nulls(settings["method"]), settings["batch_size"]
    base = base_of(method)
    rate = 1e-3 * size / 64 if is_vit else 2.5e-4 * min(1, size / 32)
    rate *= 2 if size == 1 and base.get("name") in ("sar", "deyo") else 1
    rate = {"memo": 1e-5 if is_vit else 2.5e-4, "tea": 1e-3}.get(base.get("name", ""), rate)
    if method["name"] != "source":
        yield from of_values({"lr": settings.get("lr")}, {"lr": rate})
    is_wild = settings["scenario"]["name"] in ("label_shift", "batch_size_1")
    wanted = _METHOD_SETTINGS | {
        "plpd_threshold": 0.2 if is_wild else 0.3,
        "entropy_threshold": 0.5 if base.get("name") == "deyo" else 0.4,
        "learner": _papers_learner(base.get("name", ""), is_vit),
    }
    for where, node in ({"method": method} | ({} if base is method else {"base": base})).items():
        own = {key: value for key, value in node.items() if key not in _FREE}
        target = own.pop("_target_", "")
        if target.lower() not in ("", f"retta.{node.get('name')}"):
            yield f"{where}._target_={target}"
        yield from of_values({where: own}, {where: {key: wanted.get(key) for key in own}})


def _papers_learner(method: str, is_vit: bool) -> dict[str, Any]:
    def optimizer(name: str, **options: float) -> dict[str, Any]:
        return {"optimizer": {"_target_": f"torch.optim.{name}", "_partial_": True, **options}}

    top_layers = ["blocks.9", "blocks.10", "blocks.11", "norm"] if is_vit else ["layer4"]
    memos = optimizer("AdamW", weight_decay=0.01) if is_vit else optimizer("SGD", weight_decay=0)
    learners: dict[str, dict[str, Any]] = {
        "source": {"adapt": "none"},
        "sar": {"frozen": top_layers},
        "deyo": {"frozen": top_layers},
        "memo": {"adapt": "all"} | memos,
        "tea": optimizer("Adam"),
    }
    return learners.get(method, {"frozen": []})


def row_name(method: Mapping[str, Any]) -> str:
    """Both signs of Eq. 15 are set beside the paper's one ReTTA row."""
    if method["name"] != "retta" or not {"base", "estimator", "ssm", "tcc"} <= method.keys():
        return str(method["name"])
    base, estimator = base_of(method).get("name"), method["estimator"]
    variant = "" if estimator in ("ssm", "eq15") else f"({estimator})"
    if method["ssm"] and method["tcc"]:
        return f"retta+{base}{variant}"
    return f"{base}{f'+ssm{variant}' * method['ssm']}{'+tcc' * method['tcc']}"


def matching(name: str, wanted: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [row for row in _read(name) if all(row[key] in wanted[key] for key in wanted)]


@cache
def _read(name: str) -> list[dict[str, Any]]:
    return list(pd.read_csv(Path(__file__).parent / "published" / f"{name}.csv").to_dict("records"))
