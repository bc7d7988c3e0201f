"""Run a checkpoint on images, and save pictures and machine-readable results."""

import argparse
import sys
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a path or a URL")
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files, folders or globs")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder, work_dirs/predict[-N]")
    parser.add_argument(
        "--batch-size", type=int, default=16, metavar="N", help="at most this many images at once (default: 16)"
    )
    parser.add_argument(
        "--min-score",
        type=float,
        default=0.3,
        metavar="S",
        help="draw objects from this score up (default: 0.3); the JSON has all",
    )
    parser.add_argument("--no-pictures", action="store_true")
    parser.add_argument(
        "--keep-size", action="store_true", help="do not resize; a segmenter slides a window over large images"
    )
    arguments.add_preprocessing(parser)
    arguments.add_device(parser)
    arguments.add_config(parser, "--config")
    parser.epilog = "Our checkpoints hold their config. The exit code is 1 if any image could not be read."


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from ..apis import load_model
    from ..compat.devices import tensor_cores
    from ..inference.files import expand_inputs, fresh_folder, predict_files

    if args.keep_size and args.img_size:
        raise InputError("Give --keep-size or --img-size, not both")
    out = args.out or fresh_folder(Path("work_dirs/predict"))
    paths = expand_inputs(args.inputs)
    model: Any = load_model(
        args.config, args.checkpoint, args.device, arguments.cfg_options(args), **arguments.preprocessing(args)
    )
    min_score = None if args.no_pictures else args.min_score
    outcomes = predict_files(
        model, paths, out, batch_size=args.batch_size, keep_size=args.keep_size, min_score=min_score
    )
    failures = 0
    with tensor_cores(next(model.parameters()).device, model.cfg.get("tf32", True)):
        for error in filter(None, tqdm(outcomes, total=len(paths), unit="image", disable=None)):
            tqdm.write(f"error: {error}", sys.stderr)
            failures += 1
    print(f"Predicted {len(paths) - failures} of {len(paths)} images into {out}")
    return 1 if failures else 0
