"""Evaluate a checkpoint or an ONNX file, on its run's data or on other data."""

import argparse

from . import arguments, reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_checkpoint(parser)
    parser.add_argument("--tta", action="store_true", help="average over scales and flips")
    parser.add_argument("--out", metavar="DIR", help="save the predictions here, as `predict` does")
    arguments.add_runtime(parser)
    arguments.add_run(parser)


def run(args: argparse.Namespace) -> None:
    from ..apis import test

    own = {name: getattr(args, name) for name in ("tta", "out", "runtime")}
    reports.print_metrics(test(args.config, args.checkpoint, **own, **arguments.run_options(args)))
