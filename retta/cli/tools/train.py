"""`retta train`."""

import argparse

from retta.cli.tools.options import Arguments, Run, path
from retta.errors import require, require_choice, require_count


def train(parser: argparse.ArgumentParser) -> Run:
    """Train a source model: a pocket model on Fashion-MNIST, or DistilBERT on reviews."""
    parser.add_argument("model", help="pocket_bn, pocket_gn, pocket_ln or distilbert")
    parser.add_argument("--output", type=path, required=True, help="a file; distilbert: a folder")
    parser.add_argument("--data", type=path, help="Fashion-MNIST's folder, or a file of reviews")
    parser.add_argument("--epochs", type=int, help="by default the model's recipe")
    parser.add_argument("--seed", type=int, default=0, help="of the weights and the order")
    text = parser.add_argument_group("distilbert")
    text.add_argument("--pretrained", default="distilbert/distilbert-base-uncased", help="to tune")
    text.add_argument("--batch-size", type=int, default=256, help="the rate follows it")
    text.add_argument("--limit", type=int, default=450_000, help="the most reviews to train on")
    text.add_argument("--device", default="auto", help="auto, cpu or cuda")

    def run(arguments: Arguments) -> None:
        from retta.hardware import keep_freed_memory
        from retta.runs.devices import resolve_device
        from retta.training.fashion import DEBIAN_FOLDER, EPOCHS, train_pocket
        from retta.training.sentiment import train_on_reviews

        name, output = arguments.model, arguments.output
        require_choice("model", name, (*EPOCHS, "distilbert"))
        epochs = EPOCHS.get(name, 3) if arguments.epochs is None else arguments.epochs
        require_count("--epochs", epochs)
        require_count("--batch-size", arguments.batch_size)
        is_free = not output.exists() or (
            name not in EPOCHS and output.is_dir() and not any(output.iterdir())
        )
        require(is_free, f"{output} exists already. Remove it, or choose another --output.")
        keep_freed_memory()
        if name in EPOCHS:
            data = arguments.data or DEBIAN_FOLDER
            accuracy = train_pocket(name, data, output, epochs, arguments.seed)
        else:
            require(arguments.data, "Give the reviews to train on as --data FILE.")
            options = {key: vars(arguments)[key] for key in ("batch_size", "limit", "seed")}
            options |= {"epochs": epochs, "device": resolve_device(arguments.device)}
            accuracy = train_on_reviews(arguments.pretrained, arguments.data, output, **options)
        print(f"{accuracy:.2f}% on held-out data. Use it as model={name} model.checkpoint={output}")

    return run
