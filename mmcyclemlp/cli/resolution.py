"""Measure a classifier's accuracy over test sizes (Figure 3)."""

import argparse

from . import arguments, reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_classifier_analysis(parser, "data/imagenet", "class folders, or a folder with val/")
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

    model, data = arguments.classifier_and_data(args)
    accuracies = accuracy_by_size(model, data, args.sizes)
    reports.print_table(["size", "top-1 (%)"], [(size, f"{top1:.2f}") for size, top1 in accuracies.items()])
    plot_resolution(accuracies, args.out.with_suffix(".png"))
    reports.save_report(args.out, {"checkpoint": args.checkpoint, "top1": accuracies}, plotted=True)
