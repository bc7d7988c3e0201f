"""Run a checkpoint or an ONNX file on images and videos, and save pictures and machine-readable results."""

import argparse
import sys
from pathlib import Path

from ..errors import InputError
from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a path or a URL, or an exported .onnx file")
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="images, their folders or globs, and videos")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder, work_dirs/predict[-N]")
    parser.add_argument(
        "--batch-size", type=int, default=16, metavar="N", help="at most this many images at once (default: 16)"
    )
    parser.add_argument(
        "--min-score",
        type=float,
        metavar="S",
        help="draw objects from this score up (default: the best in validation, or 0.3); the JSON has all",
    )
    parser.add_argument("--no-pictures", action="store_true")
    parser.add_argument(
        "--keep-size", action="store_true", help="do not resize; a segmenter slides a window over large images"
    )
    about_tiles = "detect or segment in overlapping tiles, each taken as an image; best as large as the training images"
    parser.add_argument("--tile", type=arguments.image_size, metavar="SIZE|HxW", help=about_tiles)
    arguments.add_amp(parser)
    arguments.add_runtime(parser)
    arguments.add_preprocessing(parser)
    arguments.add_device(parser)
    arguments.add_config(parser, "--config")
    parser.epilog = "Our checkpoints hold their config. The exit code is 1 if any image could not be read."


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from ..inference.files import FileJob, expand_inputs, fresh_folder
    from ..inference.load import load_model
    from ..inference.predictor import predictor_of
    from ..results.drawing import DEFAULT_THRESHOLD

    if args.keep_size and args.img_size:
        raise InputError("Give --keep-size or --img-size, not both")
    out = args.out or fresh_folder(Path("work_dirs/predict"))
    paths = expand_inputs(args.inputs)
    settings = arguments.preprocessing(args) | {"amp": args.amp, "runtime": args.runtime}
    predictor = predictor_of(
        load_model(args.config, args.checkpoint, args.device, arguments.cfg_options(args), **settings)
    )
    min_score = (
        predictor.dataset_meta.get("display_threshold", DEFAULT_THRESHOLD) if args.min_score is None else args.min_score
    )
    job = FileJob(
        predictor, paths, out, args.batch_size, args.keep_size, args.tile, None if args.no_pictures else min_score
    )
    failures = 0
    for error in filter(None, tqdm(job.run(), total=job.count(), unit="image", disable=None)):
        tqdm.write(f"error: {error}", sys.stderr)
        failures += 1
    print(f"Predicted {len(paths) - failures} of {len(paths)} files into {out}")
    return 1 if failures else 0
