"""Count a config's parameters and multiply-adds."""

import argparse
import dataclasses

from . import arguments, reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)
    parser.add_argument(
        "--size", type=arguments.image_size, metavar="H[xW]", help="default: that of the paper's table for the task"
    )
    reports.add_report(parser, "flops")


def run(args: argparse.Namespace) -> None:
    from ..analysis.flops import count_flops

    cost, size = count_flops(args.config, args.size, arguments.cfg_options(args))
    rows = [
        (part, cost.parameters.get(part, 0), cost.multiply_adds.get(part, 0))
        for part in cost.parameters | cost.multiply_adds
    ]
    rows.append(("total", sum(cost.parameters.values()), sum(cost.multiply_adds.values())))
    header = ["part", "parameters (M)", f"multiply-adds at {size[0]}x{size[1]} (G)"]
    reports.print_table(header, [(part, f"{weights / 1e6:.2f}", f"{work / 1e9:.2f}") for part, weights, work in rows])
    print("Not counted: " + ", ".join(f"{name} x{calls}" for name, calls in sorted(cost.uncounted.items())))
    reports.save_report(args.out, {"config": args.config, "size": size, **dataclasses.asdict(cost)})
