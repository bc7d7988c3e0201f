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
    columns = {}
    for name, split in data.splits.items():
        columns[name + unit] = split.counts
        columns |= {f"{name}, {kind}": counts for kind, counts in split.apart.items() if counts}
    rows = [(name, *(counts[name] for counts in columns.values())) for name in data.metainfo["classes"]]
    reports.print_table(["class", *columns], rows)
    print(f"No faults found. Samples with their labels: {args.out}")
