"""Plot the effective receptive fields of backbones side by side (Figure 4)."""

import argparse
from pathlib import Path

from ..errors import InputError
from . import arguments, reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "configs",
        nargs="+",
        metavar="CONFIG",
        help="ours or any other, such as mmpretrain::swin_transformer/swin-tiny_16xb64_in1k.py",
    )
    parser.add_argument(
        "--checkpoints", nargs="+", metavar="FILE|none", help="one for each config (default: random weights)"
    )
    parser.add_argument("--images", metavar="DIR", help="default: noise")
    parser.add_argument("--size", type=arguments.image_size, default=(512, 512), metavar="H[xW]", help="default: 512")
    parser.add_argument(
        "--count", type=arguments.positive, default=8, metavar="N", help="images to average over (default: 8)"
    )
    reports.add_report(parser, "erf")


def run(args: argparse.Namespace) -> None:
    from ..analysis.erf import area_shares, field_of_config
    from ..analysis.plots import plot_receptive_fields

    checkpoints = args.checkpoints or ["none"] * len(args.configs)
    if len(checkpoints) != len(args.configs):
        raise InputError(
            f"--checkpoints needs one value for each of the {len(args.configs)} configs; use none for random weights"
        )
    fields = {}
    for config, checkpoint in zip(args.configs, checkpoints, strict=True):
        name = f"{Path(config).stem} ({'random weights' if checkpoint == 'none' else checkpoint})"
        fields[name] = field_of_config(
            config, None if checkpoint == "none" else checkpoint, args.images, args.size, args.count
        )
    shares = {name: area_shares(field) for name, field in fields.items()}
    header = ["model", *(f"area with {mass} of the field" for mass in next(iter(shares.values())))]
    reports.print_table(header, [(name, *(f"{share:.1%}" for share in row.values())) for name, row in shares.items()])
    plot_receptive_fields(fields, args.out.with_suffix(".png"))
    reports.save_report(
        args.out, {"size": args.size, "images": args.images or "noise", "area_shares": shares}, plotted=True
    )
