"""Measure a classifier's accuracy over test sizes (Figure 3)."""

import argparse

from . import arguments, reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_checkpoint(parser)
    arguments.add_device(parser)
    arguments.add_white_level(parser)
    parser.add_argument("--val-dir", metavar="DIR", help="in place of --data-root: score every image in this folder")
    parser.add_argument(
        "--data-root",
        default="data/imagenet",
        metavar="DIR",
        help="class folders, or a folder with val/ (default: %(default)s)",
    )
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=arguments.positive,
        default=range(128, 385, 32),
        metavar="N",
        help="default: 128 to 384 in steps of 32",
    )
    reports.add_report(parser, "resolution")


def run(args: argparse.Namespace) -> None:
    from ..analysis.plots import plot_resolution
    from ..analysis.resolution import accuracy_by_size
    from ..apis import DataOptions, load_model

    model = load_model(
        args.config, args.checkpoint, args.device, arguments.cfg_options(args), white_level=args.white_level
    )
    data = DataOptions(None if args.val_dir else args.data_root, val_dir=args.val_dir)
    accuracies = accuracy_by_size(model, data, args.sizes)
    reports.print_table(["size", "top-1 (%)"], [(size, f"{top1:.2f}") for size, top1 in accuracies.items()])
    plot_resolution(accuracies, args.out.with_suffix(".png"))
    reports.save_report(args.out, {"checkpoint": args.checkpoint, "top1": accuracies}, plotted=True)
