"""Invented records, made from one that the first release wrote, and the tables that they give."""

import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from retta.data.domain import TEST_CORRUPTIONS
from retta.records import predictions
from retta.records.folders import save_record
from retta.records.record import Record
from retta.records.upgrade import upgrade
from retta.report import render
from retta.report.report import Report
from retta.report.spec import TableSpec

FORMAT_1 = Path(__file__).parent.parent / "released" / "format1"
TEMPLATE = next(FORMAT_1.glob("deyo/*/result.json")).read_text()
PAPERS_WEIGHTS = "39dd9c382eeb3f1fba0a5a522514b8551acad5690d61800275949ce8c063bdc5"
PAPERS_INPUT = {"size": 224, "resize": 256, "interpolation": "bilinear"}
PAPERS_INPUT |= {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def record(accuracy, corruption="fog", seed=0, severity=5, method="deyo", changes=None, **fields):
    """Return a result under the protocol of the paper's Table 1, unless `changes` differ.

    `changes` are to the stored form, by dotted keys, and `fields` to the record that it gives.
    """
    made = json.loads(TEMPLATE)
    cell = {"corruption": corruption, "seed": seed, "severity": severity}
    made |= cell | {"accuracy": accuracy, "method": method, "generated": False, "overrides": []}
    made |= {"domain": corruption, "stream_length": 50_000}
    made["settings"] |= cell | {"samples": None, "batch_size": 64, "data": {"name": "imagenet_c"}}
    made["settings"]["method"] |= {"name": method, "title": method, "plpd_threshold": 0.3}
    made["settings"]["lr"] = 2.5e-4
    made["settings"]["model"] |= {"name": "resnet50.tv_in1k", "input": dict(PAPERS_INPUT)}
    made["settings"]["model"]["weights"] = PAPERS_WEIGHTS
    for path, value in (changes or {}).items():
        *parents, key = path.split(".")
        place = made
        for parent in parents:
            place = place[parent]
        place[key] = value
    return replace(Record.from_json(upgrade(made, FORMAT_1)), **fields)


def whole(accuracy, **options):
    return [record(accuracy, name, **options) for name in TEST_CORRUPTIONS]


def natural(accuracy, domain, data="pacs", changes=None, **options):
    """Natural domains differ in size and in their files."""
    usual = {"corruption": None, "settings.corruption": None, "settings.domain": domain}
    usual |= {"settings.data": {"name": data}, "stream_length": 1000 + len(domain)}
    usual |= {"hashes.inputs": domain * 8}
    return record(accuracy, domain, severity=None, changes=usual | (changes or {}), **options)


def swept(accuracy, seed=0, corruption="fog", method="deyo", **settings):
    """Return the result of a command that typed these settings, with __ for a dot."""
    typed = {key.replace("__", "."): value for key, value in settings.items()}
    changes = {f"settings.{key}": value for key, value in typed.items()}
    changes |= {"overrides": [f"{key}={value}" for key, value in typed.items()], "generated": True}
    return record(accuracy, corruption, seed, method=method, changes=changes)


def visit(number, stream=("fog", "snow")):
    """Return the changes for a cell of a recurring stream."""
    scenario = {"name": "recurring", "order": "shuffled", "schedule": "recurring"}
    changes = {"settings.scenario": scenario, "settings.stream": list(stream), "visit": number}
    return changes | {"settings.visit": number if number > 1 else None}


def written(folder, records):
    """Save the records, and return them with the folders that they now have."""
    located = [replace(each, folder=folder / str(number)) for number, each in enumerate(records)]
    for each in located:
        each.folder.mkdir(parents=True)
        (each.folder / "result.json").write_text(json.dumps(each.to_json()))
    return located


def answered(output, labels, guesses, inputs, order=None, unadapted=None, **options):
    """Save a cell that kept these answers, which are by input, and return its record."""
    labels, guesses = np.array(labels), np.array(guesses)
    order = np.arange(len(labels)) if order is None else order
    folder = output / f"cell{len(list(output.glob('cell*')))}"
    writer = predictions.PredictionWriter(folder, 100, unadapted=bool(unadapted), logits=True)
    confidences, logits = np.full(len(order), 0.8), np.eye(100)[guesses[order]]
    writer.add(
        order, labels[order], guesses[order], confidences, unadapted=unadapted, logits=logits
    )
    writer.flush()
    predictions.write_inputs(folder, output, inputs)
    accuracy = 100 * (labels == guesses)[labels >= 0].mean() if (labels >= 0).any() else None
    measured = {"samples": len(order), "summary": predictions.summarise(folder, len(order))}
    made = record(accuracy, generated=True, folder=folder, **measured, **options)
    save_record(folder, made)
    return made


def frame_for(records):
    return Report(records, {}).frame


def table_of(records, table="accuracy", **spec):
    """Return one table, with every data set in it as for CSV."""
    (shown,) = Report(records, {}).tables(TableSpec(table, is_for_reading=False, **spec))
    return shown.table


def as_frame(table):
    return pd.read_csv(io.StringIO(render.csv(table))).set_index("method")
