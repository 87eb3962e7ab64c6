"""`retta train`."""

import argparse
import shlex

from retta.cli.tools.options import Arguments, Run, path
from retta.errors import require, require_choice, require_count

_EPOCHS = {"distilbert": 3, "cifar_resnet20_gn": 30}
_TIMM_EPOCHS = 5


def train(parser: argparse.ArgumentParser) -> Run:
    """Train a source model on Fashion-MNIST, CIFAR-10, folders of images or reviews."""
    models = "pocket_bn, pocket_gn, pocket_ln, cifar_resnet20_gn, distilbert, or timm's NAME.TAG"
    parser.add_argument("model", help=models)
    parser.add_argument("--output", type=path, required=True, help="a file; distilbert: a folder")
    data = "Fashion-MNIST's folder, CIFAR-10's, a file of reviews, or a folder of class folders"
    parser.add_argument("--data", type=path, help=data)
    parser.add_argument("--epochs", type=int, help="by default the model's recipe")
    parser.add_argument("--seed", type=int, default=0, help="of the weights and the order")
    parser.add_argument("--pretrained", help="distilbert, cifar_resnet20_gn: where it starts from")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda; pocket models: cpu")
    parser.add_argument("--size", type=int, help="timm's models: the side of their input")
    text = parser.add_argument_group("distilbert")
    text.add_argument("--batch-size", type=int, default=256, help="the rate follows it")
    text.add_argument("--limit", type=int, default=450_000, help="the most reviews to train on")

    def run(arguments: Arguments) -> None:
        from retta.system.hardware import keep_freed_memory
        from retta.training.fashion import EPOCHS

        name, output = arguments.model, arguments.output
        is_timm, usual = "." in name, EPOCHS | _EPOCHS
        if not is_timm:
            require_choice("model", name, (*usual, "resnet18.a1_in1k"))
        epochs = usual.get(name, _TIMM_EPOCHS) if arguments.epochs is None else arguments.epochs
        require_count("--epochs", epochs)
        require_count("--seed", arguments.seed, 0)
        require_count("--batch-size", arguments.batch_size)
        require_count("--size", 8 if arguments.size is None else arguments.size, 8)
        require(is_timm or not arguments.size, f"{name} has one size of input. Leave out --size.")
        require(
            name in _EPOCHS or not arguments.pretrained,
            f"--pretrained has no effect on {name}. Leave it out.",
        )
        require(
            name in EPOCHS or arguments.data,
            f"Give the {'reviews' if name == 'distilbert' else 'images'} to train on as --data.",
        )
        is_free = not output.exists() or (
            name == "distilbert" and output.is_dir() and not any(output.iterdir())
        )
        require(is_free, f"{output} exists already. Remove it, or choose another --output.")
        keep_freed_memory()
        accuracy, overrides = _trained(arguments, epochs)
        overrides = [*(overrides or [f"model={name}"]), f"model.checkpoint={output}"]
        print(f"{accuracy:.2f}% on held-out data. Use it as {shlex.join(overrides)}")

    return run


def _trained(arguments: Arguments, epochs: int) -> tuple[float, list[str]]:
    """Train the model. Return its accuracy, and the overrides that load it, if any are needed."""
    from retta.runs.devices import resolve_device
    from retta.training import fashion, images, sentiment

    name, data, output, seed = arguments.model, arguments.data, arguments.output, arguments.seed
    if name in fashion.EPOCHS:
        return fashion.train_pocket(name, data or fashion.DEBIAN_FOLDER, output, epochs, seed), []
    options = {"epochs": epochs, "seed": seed, "device": resolve_device(arguments.device)}
    if name == "distilbert":
        start = arguments.pretrained or "distilbert/distilbert-base-uncased"
        options |= {"batch_size": arguments.batch_size, "limit": arguments.limit}
        return sentiment.train_on_reviews(start, data, output, **options), []
    if name == images.GROUP_NORM:
        start = arguments.pretrained and path(arguments.pretrained)
        return images.train_group_norm(data, start, output, **options), []
    trained = images.fine_tune(name, data, output, arguments.size, **options)
    print(f"The images that it did not train on are listed in {images.held_out_list(output)}")
    return trained
