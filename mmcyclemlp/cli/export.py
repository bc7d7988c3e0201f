"""Export a checkpoint to ONNX, and check the file against PyTorch."""

import argparse

from . import arguments, reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_checkpoint(parser, "--out FILE.onnx [flags]")
    arguments.add_preprocessing(parser)
    parser.add_argument("--out", required=True, metavar="FILE.onnx")
    parser.add_argument("--backbone", action="store_true", help="export the backbone alone")


def run(args: argparse.Namespace) -> None:
    from ..export import export

    options = arguments.cfg_options(args)
    agreement = export(args.config, args.checkpoint, args.out, args.backbone, options, **arguments.preprocessing(args))
    reports.print_table(
        ["checked input", "largest difference from PyTorch"],
        [("x".join(map(str, shape)), f"{error:.1e}") for shape, error in agreement.items()],
    )
    print(f"Saved {args.out}")
