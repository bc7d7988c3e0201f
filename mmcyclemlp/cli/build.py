"""Compile the CPU kernels now rather than at first use."""

import argparse

from ..errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "CXX chooses the compiler, and MMCYCLEMLP_CACHE the folder."


def run(args: argparse.Namespace) -> None:
    from ..ops.diagnostics import BuildError, build

    try:
        print(f"The CPU kernels are in {build()}")
    except (BuildError, OSError) as error:
        raise InputError(f"Cannot build the CPU kernels: {error}") from error
