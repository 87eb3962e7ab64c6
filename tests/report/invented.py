"""Invented records, made from one that the first release wrote."""

import copy
import io
import json
from pathlib import Path

import pandas as pd

from retta.data.domain import TEST_CORRUPTIONS
from retta.report import render
from retta.report.accuracy import accuracy_by_domain
from retta.report.sheet import sheet_of

FORMAT_1 = Path(__file__).parent.parent / "released" / "format1"
TEMPLATE = json.loads(next(FORMAT_1.glob("deyo/*/result.json")).read_text())
PAPERS_WEIGHTS = "39dd9c382eeb3f1fba0a5a522514b8551acad5690d61800275949ce8c063bdc5"
PAPERS_INPUT = {"size": 224, "resize": 256, "interpolation": "bilinear"}
PAPERS_INPUT |= {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def record(accuracy, corruption="fog", seed=0, severity=5, method="deyo", changes=None):
    """An invented result, under the protocol of the paper's Table 1 unless `changes` differ."""
    made = copy.deepcopy(TEMPLATE)
    own = {"corruption": corruption, "seed": seed, "severity": severity}
    made |= own | {"accuracy": accuracy, "method": method, "generated": False, "overrides": []}
    made |= {"domain": corruption, "stream_length": 50_000, "collapsed": False}
    made["settings"] |= own | {"samples": None, "batch_size": 64, "data": {"name": "imagenet_c"}}
    made["settings"]["method"] |= {"name": method, "title": method, "plpd_threshold": 0.3}
    made["settings"]["method"]["entropy_threshold"] = 0.5 if method == "deyo" else 0.4
    made["settings"]["lr"] = 2.5e-4
    made["settings"]["model"] |= {"name": "resnet50.tv_in1k", "input": dict(PAPERS_INPUT)}
    made["settings"]["model"]["weights"] = PAPERS_WEIGHTS
    for path, value in (changes or {}).items():
        *parents, key = path.split(".")
        place = made
        for parent in parents:
            place = place[parent]
        place[key] = value
    return made


def whole(accuracy, **options):
    return [record(accuracy, name, **options) for name in TEST_CORRUPTIONS]


def accuracy_table(records, asked=()):
    return accuracy_by_domain(sheet_of(records), asked)


def as_frame(table):
    return pd.read_csv(io.StringIO(render.csv(table))).set_index("method")


def natural(accuracy, domain, data="pacs", changes=None, **options):
    """Natural domains differ in size and in their files."""
    own = {"corruption": None, "settings.corruption": None, "settings.domain": domain}
    own |= {"settings.data": {"name": data}, "stream_length": 1000 + len(domain)}
    own |= {"hashes.inputs": domain * 8} | (changes or {})
    return record(accuracy, domain, severity=None, changes=own, **options)


def visit(number, stream=("fog", "snow")):
    """The changes for a cell of a recurring stream."""
    scenario = {"name": "recurring", "order": "shuffled", "schedule": "recurring"}
    changes = {"settings.scenario": scenario, "settings.stream": list(stream), "visit": number}
    return changes | {"settings.visit": number if number > 1 else None}


def written(folder, records):
    """The records with the folders that they now have."""
    for number, own in enumerate(records):
        (folder / str(number)).mkdir(parents=True)
        (folder / str(number) / "result.json").write_text(json.dumps(own))
    return [own | {"folder": folder / str(number)} for number, own in enumerate(records)]
