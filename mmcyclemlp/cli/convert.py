"""Rewrite the authors' weight file in our layout, or strip a checkpoint of its training state."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a path or a URL")
    parser.add_argument("out", help="the file to write")


def run(args: argparse.Namespace) -> None:
    from ..checkpoints.convert import convert

    print(f"Wrote {convert(args.source, args.out)} tensors to {args.out}")
