"""`retta bench`."""

import argparse
from typing import Any

from retta.cli.tools.options import Arguments, Run, path, require_replaceable
from retta.errors import require_choice, require_count, require_range
from retta.system.files import write_json

_FUSE: dict[str, Any] = {"auto": "auto", "true": True, "false": False}


def bench(parser: argparse.ArgumentParser) -> Run:
    """Time score matching and each method's step, each in a process of its own."""
    parser.add_argument("--model", default="resnet50_bn", help="a config's name, or timm's")
    parser.add_argument("--batch-size", type=int, default=8, help="images per step")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--precision", default="fp32", help="fp32, tf32_conv, tf32 or bf16")
    parser.add_argument("--kept", type=float, default=0.5, help="share that the filters keep")
    parser.add_argument(
        "--repeats", type=int, default=3, help="timed steps after the warm-up; 0 times that"
    )
    parser.add_argument(
        "--only", nargs="+", help="score, steps, plain, run, precision, counts, host, or contenders"
    )
    parser.add_argument("--rounds", type=int, default=1, help="turns that each contender takes")
    parser.add_argument("--fuse", choices=list(_FUSE), default="auto", help="as in a long run")
    parser.add_argument("--method", nargs="+", help="any methods, to time and count these instead")
    parser.add_argument("--config-dir", metavar="DIR", help="the folder with your own methods")
    parser.add_argument(
        "settings", nargs="*", metavar="KEY=VALUE", help="for those methods, such as base=sar"
    )
    parser.add_argument("--json", type=path, metavar="FILE", help="write the figures here too")

    return _run


def _run(arguments: Arguments) -> int:
    require_count("--batch-size", arguments.batch_size)
    require_count("--repeats", arguments.repeats, 0)
    require_count("--rounds", arguments.rounds)
    require_range("--kept", arguments.kept, 0, 1)
    require_replaceable(arguments.json, "contenders")

    from retta.diagnostics.bench.compare import compare, configured
    from retta.diagnostics.bench.summary import summary
    from retta.diagnostics.rig import Setting
    from retta.learner.precision import PRECISIONS
    from retta.runs.devices import resolve_device

    require_choice("precision", arguments.precision, PRECISIONS)
    setting = Setting(
        model=arguments.model,
        batch_size=arguments.batch_size,
        device=str(resolve_device(arguments.device)),
        precision=arguments.precision,
        kept=arguments.kept,
        repeats=arguments.repeats,
        fuse=_FUSE[arguments.fuse],
        config_dir=arguments.config_dir,
    )
    given = [*arguments.settings, *(arguments.method or [])]
    overrides = [argument for argument in given if "=" in argument]
    if names := [argument for argument in given if "=" not in argument]:
        overrides.append(f"method={','.join(names)}")
    only = [name for argument in arguments.only or [] for name in argument.split(",")]
    figures = compare(setting, only, configured(setting, overrides), arguments.rounds)
    print(summary(figures))
    if arguments.json:
        write_json(arguments.json, figures)
    parts = [*figures["contenders"].values(), *figures["counts"].values(), figures["host_seconds"]]
    return 1 if any("error" in part for part in parts) else 0
