"""The accuracies published by Park et al. (2025), and the runs that may be set beside them."""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from retta.catalogue import CLEAN, TEST_CORRUPTIONS
from retta.records import Record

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
# Overrides that choose among the paper's rows, or that change no result.
_WITHIN_THE_PAPER = ("method.estimator", "method.ssm", "method.tcc", "method.chunk")
_METHOD_SETTINGS = {"entropy": "shannon", "entropy_margin": 0.4, "radius": 0.05, "views": 64}
_METHOD_SETTINGS |= {"max_similarity": 0.05, "fisher_weight": 2000, "fisher_samples": 2000}
_METHOD_SETTINGS |= {"lambda1": None, "lambda2": 1, "balance": "paper", "fade_below": None}
_METHOD_SETTINGS |= {"directions": "gaussian"}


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
        for row in _matching("imagenet_c", wanted | {"severity": [record["severity"]]}):
            return {name: row[name] for name in TEST_CORRUPTIONS} | {
                AVERAGE: row["printed_average"]
            }
    if record["severity"] == (5 if data == "imagenet_c" else None):
        for row in _matching("other", wanted | {"data": [data]}):
            return {AVERAGE if data == "imagenet_c" else CLEAN: row["accuracy"]}
    return {}


def text_study() -> str:
    rows = _matching("other", {"table": ["appendix-7"]})
    figures = ", ".join(
        f"{'Books ' * ('books' in row['data'])}{row['method']} {row['accuracy']}" for row in rows
    )
    return f"With its own unreleased model and sample of reviews, the paper reports: {figures}."


def _is_papers_protocol(record: Record) -> bool:
    settings = record["settings"]
    model, scenario = settings["model"], settings["scenario"]
    stream = settings["batch_size"], *map(scenario.get, ("order", "imbalance", "schedule"))
    keys = (override.partition("=")[0].lstrip("+") for override in record["overrides"])
    tuned = [key for key in keys if key.startswith(("method.", "base.", "model.t"))]
    whole = (None, 100_000 if scenario["order"] == "label_shift" else 50_000)
    return (
        not (record["generated"] or record["partial"] or model.get("own_checkpoint"))
        and model.get("name") in _MODELS
        and model["input"] == _INPUT
        and stream == _STREAMS.get(scenario["name"])
        and settings["samples"] in whole
        and settings["stream"] in (None, list(TEST_CORRUPTIONS))
        and all(key in _WITHIN_THE_PAPER for key in tuned)
        and has_papers_settings(settings)
    )


def has_papers_settings(settings: Mapping[str, Any]) -> bool:
    """The rate and thresholds, wherever they were set: on the command line or in a file."""
    method, size = settings["method"], settings["batch_size"]
    base, is_vit = method.get("base", method), "vit" in settings["model"]["name"]
    rate = 1e-3 * size / 64 if is_vit else 2.5e-4 * min(1, size / 32)
    rate *= 2 if size == 1 and base["name"] in ("sar", "deyo") else 1
    rate = {"memo": 1e-5 if is_vit else 2.5e-4, "tea": 1e-3}.get(base["name"], rate)
    is_wild = settings["scenario"]["name"] in ("label_shift", "batch_size_1")
    wanted = _METHOD_SETTINGS | {
        "plpd_threshold": 0.2 if is_wild else 0.3,
        "entropy_threshold": 0.5 if base["name"] == "deyo" else 0.4,
    }
    return (method["name"] == "source" or math.isclose(settings["lr"], rate)) and all(
        node.get(key, value) == value for node in (method, base) for key, value in wanted.items()
    )


def row_name(method: Mapping[str, Any]) -> str:
    """Both signs of Eq. 15 are set beside the paper's one ReTTA row."""
    if method["name"] != "retta":
        return str(method["name"])
    base, estimator = method["base"]["name"], method["estimator"]
    variant = "" if estimator in ("ssm", "eq15") else f"({estimator})"
    if method["ssm"] and method["tcc"]:
        return f"retta+{base}{variant}"
    return f"{base}{f'+ssm{variant}' * method['ssm']}{'+tcc' * method['tcc']}"


def _matching(name: str, wanted: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    table = _read(name)
    return table[table[list(wanted)].isin(wanted).all(axis=1)].to_dict("records")


@cache
def _read(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(__file__).parent / "published" / f"{name}.csv")
