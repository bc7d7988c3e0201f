"""The ``mmcyclemlp`` command. Each module parses, calls and prints, and imports torch only when it runs."""

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import InputError
from ..system import STOP_SIGNALS, handling, reporting_full_disk, set_up_process
from .environment import OPENCV_REMEDY

COMMANDS = (
    "demo",
    "train",
    "test",
    "predict",
    "export",
    "check-data",
    "convert",
    "flops",
    "erf",
    "resolution",
    "robustness",
    "benchmark",
    "doctor",
    "build",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mmcyclemlp",
        description="CycleMLP and T2T-ViT for mmpretrain, mmdet and mmseg.",
        epilog="Start with `mmcyclemlp demo`. `mmcyclemlp COMMAND --help` lists a command's flags.",
    )
    parser.add_argument("--version", action="version", version=f"mmcyclemlp {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f".{name.replace('-', '_')}", __name__)
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _exit_cleanly(number: int, _: object) -> None:
    raise SystemExit(128 + number)  # As an exception, it lets a command keep what it has finished.


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    set_up_process()
    try:
        with handling(set(STOP_SIGNALS) - {signal.SIGINT}, _exit_cleanly), reporting_full_disk("."):
            return args.run(args) or 0
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
    except ImportError as error:
        remedy = OPENCV_REMEDY if "libGL" in str(error) or error.name == "cv2" else "Run `mmcyclemlp doctor`."
        print(f"error: {error}\n{remedy}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1
