"""Say what is installed, which kernels run and why, and how to mend what is wrong."""

import argparse
import itertools
import platform
import sys

from .. import __version__
from . import environment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit code is 1 if something needs mending."


def run(args: argparse.Namespace) -> int:
    print(f"mmcyclemlp {__version__} on Python {platform.python_version()} ({sys.executable})")
    faults = 0
    for finding in itertools.chain(
        environment.package_findings(), [environment.mmcv_ops_finding()], environment.kernel_findings()
    ):
        print(f"{'FAULT' if finding.remedy else 'ok':6}{finding.subject}: {finding.state}")
        if finding.remedy:
            print(f"      -> {finding.remedy}")
            faults += 1
    return 1 if faults else 0
