"""Check every file of a data set, count its classes and save a contact sheet."""

import argparse

from . import arguments, reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)
    parser.add_argument("--out", default="work_dirs/check_data.png", metavar="FILE", help="default: %(default)s")
    arguments.add_white_level(parser)
    arguments.add_data(parser)


def run(args: argparse.Namespace) -> None:
    from ..training.check_data import check_data

    data = check_data(
        args.config, arguments.data_options(args), args.out, arguments.cfg_options(args), args.white_level
    )
    if data is None:
        print("The data is in place. It has the fixed layout of its own data set type, so there is no contact sheet.")
        return
    unit = " pixels" if "mask_values" in data.metainfo else ""
    rows = [(name, *(split.counts[name] for split in data.splits.values())) for name in data.metainfo["classes"]]
    reports.print_table(["class", *(name + unit for name in data.splits)], rows)
    print(f"No faults found. Samples with their labels: {args.out}")
