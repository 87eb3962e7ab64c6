"""From the options of `retta bench` to what it measures."""

from argparse import Namespace

import timm

from retta.bench.setting import Setting
from retta.cli.composer import Composer
from retta.errors import require_choice, require_count, require_range
from retta.precision import PRECISIONS
from retta.runs.hardware import resolve_device

_CONFIGURED = ("resnet50_bn", "resnet50_gn", "vit_b_ln", "pocket_bn", "pocket_gn", "pocket_ln")


def bench_setting(arguments: Namespace) -> Setting:
    require_count("--batch-size", arguments.batch_size)
    require_count("--repeats", arguments.repeats, 0)
    require_range("--kept", arguments.kept, 0, 1)
    require_choice("precision", arguments.precision, PRECISIONS)
    architecture, top_layers = arguments.model.partition(".")[0], None
    require_choice("model", architecture, (*_CONFIGURED, *timm.list_models()))
    if architecture in _CONFIGURED:
        model = Composer().compose([f"model={architecture}"]).model
        architecture, top_layers = model.name, list(model.top_layers)
    return Setting(
        model=arguments.model,
        architecture=architecture,
        top_layers=top_layers,
        device=str(resolve_device(arguments.device)),
        **{key: vars(arguments)[key] for key in ("batch_size", "precision", "kept", "repeats")},
    )
