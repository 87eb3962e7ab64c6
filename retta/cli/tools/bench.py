"""`retta bench`."""

import argparse
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

from retta.cli.tools.options import Arguments, Run, path
from retta.errors import require, require_choice, require_count, require_range
from retta.system.files import write_json

if TYPE_CHECKING:
    from retta.diagnostics.bench.cases import MethodMaker
    from retta.diagnostics.bench.setting import Setting
    from retta.methods.method import Method
    from retta.models.classifier import Classifier
    from retta.score.fusion import Fuse

_CONFIGURED = (
    *("resnet50_bn", "resnet50_gn", "vit_b_ln", "pocket_bn", "pocket_gn", "pocket_ln"),
    *("cifar_resnet20", "cifar_resnet56", "cifar_wrn28", "cifar_augmix_wrn"),
    *("cifar_augmix_resnext", "clip_vit_b16", "clip_resnet50"),
)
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

    def run(arguments: Arguments) -> int:
        from retta.diagnostics.bench.compare import compare
        from retta.diagnostics.bench.summary import summary

        setting = _setting(arguments)
        only, methods = ",".join(arguments.only or []), _methods(arguments, setting)
        figures = compare(setting, only, methods, arguments.rounds)
        print(summary(figures))
        if arguments.json:
            write_json(arguments.json, figures)
        results = (
            *figures["contenders"].values(),
            *figures["counts"].values(),
            figures["host_seconds"],
        )
        return int(any("error" in each for each in results))

    return run


def _setting(arguments: Arguments) -> "Setting":
    import timm

    from retta.config.composer import Composer
    from retta.diagnostics.bench.setting import Setting
    from retta.learner.precision import PRECISIONS
    from retta.runs.devices import resolve_device

    require_count("--batch-size", arguments.batch_size)
    require_count("--repeats", arguments.repeats, 0)
    require_count("--rounds", arguments.rounds)
    require_range("--kept", arguments.kept, 0, 1)
    require_choice("precision", arguments.precision, PRECISIONS)
    architecture, top_layers = arguments.model.partition(".")[0], None
    require_choice("model", architecture, (*_CONFIGURED, *timm.list_models()))
    if architecture in _CONFIGURED:
        model = Composer().configs.tree({"model": architecture}).model
        architecture, top_layers = (
            model.name,
            None if model.top_layers == "auto" else list(model.top_layers),
        )
    return Setting(
        model=arguments.model,
        architecture=architecture,
        top_layers=top_layers,
        fuse=_FUSE[arguments.fuse],
        device=str(resolve_device(arguments.device)),
        **{key: vars(arguments)[key] for key in ("batch_size", "precision", "kept", "repeats")},
    )


def _methods(arguments: Arguments, setting: "Setting") -> dict[str, "MethodMaker"]:
    """Each method as a run would build it, by the words that tell it from the others."""
    from retta.config.composer import Composer
    from retta.config.overrides import parse_axes, to_overrides

    given = [*arguments.settings, *(arguments.method or [])]
    words = [word for word in given if "=" in word]
    if names := [word for word in given if "=" not in word]:
        words.append(f"method={','.join(names)}")
    if not words:
        return {}
    typed = parse_axes(words)
    for key in typed:
        require(
            key.lstrip("+").partition(".")[0] in ("method", "base"),
            f"retta bench takes only a method's settings, not {key}. See its --help for the rest.",
        )
    model = [f"model={setting.model}"]
    if setting.model not in _CONFIGURED:
        model = ["model=timm", f"model.name={setting.architecture}"]
    fixed = [f"batch_size={setting.batch_size}", f"precision={setting.precision}", "lr=1e-6"]
    composer = Composer(config_dir=arguments.config_dir)
    sys.path += map(str, composer.import_paths)
    swept = tuple(f"{key}=" for key, values in typed.items() if len(values) > 1 and key != "method")
    return {
        " ".join(
            [config["method"]["name"], *(w for w in to_overrides(choices) if w.startswith(swept))]
        ): (partial(_build, config))
        for choices, config in composer.sweep(typed | parse_axes([*model, *fixed]))
    }


def _build(config: dict[str, Any], classifier: "Classifier", fuse: "Fuse") -> "Method":
    from retta.config.method_nodes import method_factory
    from retta.runs.method_inputs import input_supplies

    node = config["method"]
    options = (node.get("learner") or {}) | {"_target_": "retta.diagnostics.bench.cases.FixedShare"}
    recipe = method_factory(config | {"method": node | {"learner": options}, "fuse": fuse})
    learner = recipe.learner(classifier.network, classifier.fixed_layers)
    names = {"class_names": lambda: [str(index) for index in range(classifier.classes)]}
    example = classifier.prepare(classifier.input.example().to(learner.device))
    clean = {"source_batches": lambda: [example], "fisher": lambda: learner.drift() + 1}
    offers = clean if recipe.needs_source else {}
    return recipe.method(learner, offers | input_supplies(classifier) | names)
