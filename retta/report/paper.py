"""The accuracies published by Park et al. (2025), and the runs that may be set beside them."""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from retta.catalogue import CLEAN, TEST_CORRUPTIONS
from retta.hashing import without_nulls
from retta.records import Record
from retta.report.naming import base_of

AVERAGE = "average"
_MODELS = {
    "resnet50.tv_in1k": ["resnet50_bn"],
    "resnet50_gn.a1h_in1k": ["resnet50_gn"],
    # The paper does not say which ViT-B it ran on ImageNet-R.
    "vit_base_patch16_224.augreg_in21k_ft_in1k": ["vit_b_augreg", "vit_b"],
    "vit_base_patch16_224.augreg2_in21k_ft_in1k": ["vit_b_augreg2"],
}
_STREAMS = {  # batch size, order, imbalance and schedule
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


def published(record: Record) -> dict[str, float]:
    """The paper's row for this run, by corruption. Empty unless the protocol is the paper's."""
    if not _is_papers_protocol(record):
        return {}
    settings = record["settings"]
    data, scenario = settings["data"]["name"], settings["scenario"]["name"]
    scenario += "_clean_after" * bool(record["after"])
    wanted = {"scenario": [scenario], "model": _MODELS[settings["model"]["name"]]}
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


def text_study() -> str:
    rows = matching("other", {"table": ["appendix-7"]})
    figures = ", ".join(
        f"{'Books ' * ('books' in row['data'])}{row['method']} {row['accuracy']}" for row in rows
    )
    return f"With its own unreleased model and sample of reviews, the paper reports: {figures}."


def _is_papers_protocol(record: Record) -> bool:
    settings = record["settings"]
    model, scenario = settings["model"], settings["scenario"]
    stream = settings["batch_size"], *map(scenario.get, ("order", "imbalance", "schedule"))
    whole = (None, 100_000 if scenario.get("order") == "label_shift" else 50_000)
    return (
        not (record["generated"] or record["partial"] or model.get("own_checkpoint"))
        and not record["hashes"].get("source")
        and record["corruption"] is not None
        and model.get("name") in _MODELS
        and model.get("input") == _INPUT
        and stream == _STREAMS.get(scenario["name"])
        and settings.get("samples") in whole
        and settings.get("stream") in (None, list(TEST_CORRUPTIONS))
        and has_papers_settings(settings)
    )


def has_papers_settings(settings: Mapping[str, Any]) -> bool:
    """Whether the rate and all of the method's settings are the paper's."""
    method, size = without_nulls(settings["method"]), settings["batch_size"]
    base, is_vit = base_of(method), "vit" in settings["model"]["name"]
    rate = 1e-3 * size / 64 if is_vit else 2.5e-4 * min(1, size / 32)
    rate *= 2 if size == 1 and base.get("name") in ("sar", "deyo") else 1
    rate = {"memo": 1e-5 if is_vit else 2.5e-4, "tea": 1e-3}.get(base.get("name", ""), rate)
    is_wild = settings["scenario"]["name"] in ("label_shift", "batch_size_1")
    wanted = _METHOD_SETTINGS | {
        "plpd_threshold": 0.2 if is_wild else 0.3,
        "entropy_threshold": 0.5 if base.get("name") == "deyo" else 0.4,
        "learner": _papers_learner(base.get("name", ""), is_vit),
    }
    return (method["name"] == "source" or math.isclose(settings.get("lr") or 0, rate)) and all(
        value.lower() == f"retta.{node.get('name')}"
        if key == "_target_"
        else value == wanted.get(key)
        for node in (method, base)
        for key, value in node.items()
        if key not in _FREE
    )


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
