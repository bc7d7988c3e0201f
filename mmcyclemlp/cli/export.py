"""Export a checkpoint to ONNX, and check the file against PyTorch."""

import argparse

from . import arguments, reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_checkpoint(parser, "--out FILE.onnx [flags]")
    arguments.add_preprocessing(parser)
    parser.add_argument("--out", required=True, metavar="FILE.onnx")
    parser.add_argument("--backbone", action="store_true", help="export the backbone alone")
    about_shape = "fix the input at one image of this height and width, for runtimes that need that"
    parser.add_argument("--shape", type=arguments.image_size, metavar="HxW", help=about_shape)
    about_int8 = "quantise, calibrated on the run's training images or on --data-root, and score the result"
    parser.add_argument("--int8", action="store_true", help=about_int8)
    about_drop = "write no int8 file that loses more points than this (default: 1)"
    parser.add_argument("--max-drop", type=float, default=1.0, metavar="POINTS", help=about_drop)
    arguments.add_data(parser)


def run(args: argparse.Namespace) -> None:
    from ..export import export

    options = arguments.cfg_options(args)
    own = {name: getattr(args, name) for name in ("shape", "int8", "max_drop")} | arguments.preprocessing(args)
    agreement = export(
        args.config, args.checkpoint, args.out, args.backbone, options, data=arguments.data_options(args), **own
    )
    reports.print_table(
        ["checked input", "largest difference from PyTorch"],
        [("x".join(map(str, shape)), f"{error:.1e}") for shape, error in agreement.items()],
    )
    print(f"Saved {args.out}")
