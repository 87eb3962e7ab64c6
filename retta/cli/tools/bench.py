"""`retta bench`."""

import argparse
from typing import TYPE_CHECKING

from retta.cli.tools.options import Arguments, Run, path
from retta.errors import require_choice, require_count, require_range
from retta.files import write_json

if TYPE_CHECKING:
    from retta.bench.setting import Setting

_CONFIGURED = ("resnet50_bn", "resnet50_gn", "vit_b_ln", "pocket_bn", "pocket_gn", "pocket_ln")


def bench(parser: argparse.ArgumentParser) -> Run:
    """Time score matching and each method's step, each in a process of its own."""
    parser.add_argument("--model", default="resnet50_bn", help="a config's name, or timm's")
    parser.add_argument("--batch-size", type=int, default=8, help="images per step")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--precision", default="fp32", help="fp32, tf32 or bf16")
    parser.add_argument("--kept", type=float, default=0.5, help="share that the filters keep")
    parser.add_argument(
        "--repeats", type=int, default=3, help="timed steps after the warm-up; 0 times that"
    )
    parser.add_argument(
        "--only", nargs="+", help="score, steps, plain, run, precision, or contenders"
    )
    parser.add_argument("--json", type=path, metavar="FILE", help="write the figures here too")

    def run(arguments: Arguments) -> int:
        from retta.bench.compare import compare, summary

        figures = compare(_setting(arguments), ",".join(arguments.only or []))
        print(summary(figures))
        if arguments.json:
            write_json(arguments.json, figures)
        return int(any("error" in each for each in figures["contenders"].values()))

    return run


def _setting(arguments: Arguments) -> "Setting":
    import timm

    from retta.bench.setting import Setting
    from retta.cli.composer import Composer
    from retta.precision import PRECISIONS
    from retta.runs.hardware import resolve_device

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
