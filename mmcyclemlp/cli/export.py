"""Export a checkpoint to ONNX, and check the file against PyTorch."""

import argparse
from typing import Any

from . import arguments, reports


class _AfterConfig(argparse.Action):
    """A second file makes the first one the config. With nargs="?", no flag could stand between the two."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        namespace.config, namespace.checkpoint = namespace.checkpoint, values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [CONFIG] CHECKPOINT --out FILE.onnx [--backbone] [--cfg-options KEY=VALUE ...]"
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a path or a URL")
    about_config = "a path or a shipped config's name; default: the checkpoint's own"
    parser.add_argument("config", metavar="CONFIG", action=_AfterConfig, help=about_config).required = False
    arguments.add_cfg_options(parser)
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
