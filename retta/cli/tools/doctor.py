"""`retta doctor`."""

import argparse

from retta.cli.tools.options import Arguments, Run, path, require_replaceable


def doctor(parser: argparse.ArgumentParser) -> Run:
    """Check this machine before a sweep, and estimate the hours for each of the paper's tables."""
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument(
        "--quick", action="store_true", help="fewer fused rules, and rough eager timings"
    )
    parser.add_argument("--json", type=path, metavar="FILE", help="write the findings here too")

    def run(arguments: Arguments) -> int:
        from retta.diagnostics.doctor.run import Doctor

        require_replaceable(arguments.json, "checks")
        if arguments.device != "auto":  # by default only the examinations import torch
            from retta.runs.devices import check_device_name

            check_device_name(arguments.device)
        return 0 if Doctor(arguments.device, arguments.quick, arguments.json).run() else 1

    return run
