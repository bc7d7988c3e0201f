"""Export a checkpoint to ONNX, and check the file against PyTorch."""

import argparse

from . import arguments, reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [CONFIG] CHECKPOINT --out FILE.onnx [--backbone] [--cfg-options KEY=VALUE ...]"
    parser.add_argument(
        "config", metavar="CONFIG", help="a path or a shipped config's name; default: the checkpoint's own"
    )
    arguments.add_cfg_options(parser)
    # With nargs="?", argparse would not let a flag stand between the two.
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a path or a URL").required = False
    parser.add_argument("--out", required=True, metavar="FILE.onnx")
    parser.add_argument("--backbone", action="store_true", help="export the backbone alone")


def run(args: argparse.Namespace) -> None:
    from ..apis.export import export

    config, checkpoint = (args.config, args.checkpoint) if args.checkpoint else (None, args.config)
    agreement = export(config, checkpoint, args.out, args.backbone, arguments.cfg_options(args))
    reports.print_table(
        ["checked input", "largest difference from PyTorch"],
        [("x".join(map(str, shape)), f"{error:.1e}") for shape, error in agreement.items()],
    )
    print(f"Saved {args.out}")
