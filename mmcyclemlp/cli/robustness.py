"""Measure a classifier's error under ImageNet-C's corruptions (Table 10)."""

import argparse

from . import arguments, reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_classifier_analysis(parser, "data/imagenet-c", "holds CORRUPTION/SEVERITY/CLASS/")
    parser.add_argument(
        "--generate", action="store_true", help="--data-root holds clean class folders: corrupt them on the fly"
    )
    parser.add_argument("--corruptions", nargs="+", metavar="NAME", help="default: all fifteen, which mCE needs")
    reports.add_report(parser, "robustness")


def run(args: argparse.Namespace) -> None:
    from ..analysis import robustness

    model, data = arguments.classifier_and_data(args)
    errors = robustness.errors_by_corruption(
        model, data, args.corruptions or list(robustness.ALEXNET_ERRORS), args.generate
    )
    relative, mean = robustness.corruption_errors(errors), robustness.mean_corruption_error(errors)
    source = (
        "generated corruptions, not comparable with published ImageNet-C figures"
        if args.generate
        else "stored corruptions"
    )
    rows = [(name, *(f"{100 * error:.1f}" for error in errors[name]), f"{relative[name]:.1f}") for name in errors]
    reports.print_table(["corruption", *(f"error {level} (%)" for level in robustness.SEVERITIES), "CE"], rows)
    print(f"mCE {'needs all fifteen corruptions' if mean is None else f'{mean:.1f}'} ({source})")
    reports.save_report(
        args.out,
        {"checkpoint": args.checkpoint, "generated": args.generate, "errors": errors, "CE": relative, "mCE": mean},
    )
