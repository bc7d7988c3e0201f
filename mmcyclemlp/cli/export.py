"""Export a checkpoint to ONNX, and check the file against PyTorch."""

import argparse

from . import arguments, reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help="a path or a shipped config's name; default: the checkpoint's own")
    arguments.add_cfg_options(parser)
    parser.add_argument("checkpoint", help="a path or a URL")
    parser.add_argument("--out", required=True, metavar="FILE.onnx")
    parser.add_argument("--backbone", action="store_true", help="export the backbone alone")


def run(args: argparse.Namespace) -> None:
    from ..apis.export import export

    agreement = export(args.config, args.checkpoint, args.out, args.backbone, arguments.cfg_options(args))
    reports.print_table(
        ["checked input", "largest difference from PyTorch"],
        [("x".join(map(str, shape)), f"{error:.1e}") for shape, error in agreement.items()],
    )
    print(f"Saved {args.out}")
