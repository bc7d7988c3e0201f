"""Train a narrow CycleMLP on generated shapes, in a few minutes and with no download."""

import argparse
from pathlib import Path

from . import arguments, reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", choices=["det", "cls", "seg"], default="det", help="default: det")
    parser.add_argument("--work-dir", metavar="DIR", help="default: work_dirs/demo_TASK")
    arguments.add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..checkpoints import best_checkpoint
    from ..training.demo import demo

    work_dir = Path(args.work_dir or f"work_dirs/demo_{args.task}")
    metrics = demo(args.task, work_dir, arguments.cfg_options(args))
    print("\nOn held-out images:")
    reports.print_metrics(metrics)
    print(f"Picture:    {work_dir / 'predictions.png'}\nCheckpoint: {best_checkpoint(work_dir)}")
