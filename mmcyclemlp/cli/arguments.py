"""Flags that several commands share."""

import argparse
import os
from typing import TYPE_CHECKING, Any

from ..errors import InputError

if TYPE_CHECKING:
    from ..apis import DataOptions, Processes


def add_config(parser: argparse.ArgumentParser, flag: str = "config") -> None:
    parser.add_argument(flag, help="a config's path, or a shipped one's name such as retinanet_cyclemlp_b2")
    add_cfg_options(parser)


class _AfterConfig(argparse.Action):
    """A second file makes the first one the config. With nargs="?", no flag could stand between the two."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        namespace.config, namespace.checkpoint = namespace.checkpoint, values


def add_checkpoint(parser: argparse.ArgumentParser, rest_of_usage: str = "[flags]") -> None:
    """``[CONFIG] CHECKPOINT``."""
    parser.usage = f"%(prog)s [CONFIG] CHECKPOINT {rest_of_usage}"
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a path or a URL")
    about_config = "a path or a shipped config's name; default: the checkpoint's own"
    parser.add_argument("config", metavar="CONFIG", action=_AfterConfig, help=about_config).required = False
    add_cfg_options(parser)


def add_white_level(parser: argparse.ArgumentParser) -> None:
    about = "the value that is white in 16-bit images, such as 4095 for 12 bits"
    parser.add_argument("--white-level", type=positive, metavar="N", help=about)


def add_preprocessing(parser: argparse.ArgumentParser) -> None:
    about = "a detector's long side, a segmenter's crop and test short side, or a classifier's crop"
    parser.add_argument("--img-size", type=positive, metavar="N", help=about)
    add_white_level(parser)


def preprocessing(args: argparse.Namespace) -> dict[str, Any]:
    return {"img_size": args.img_size, "white_level": args.white_level}


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="cpu|cuda|cuda:N", help="default: a GPU if there is one")


def add_amp(parser: argparse.ArgumentParser) -> None:
    about = "mixed precision: float16 on GPUs, bfloat16 on CPUs that have it"
    parser.add_argument("--amp", action="store_true", help=about)


def add_runtime(parser: argparse.ArgumentParser) -> None:
    about = "what runs an ONNX file (default: onnxruntime)"
    parser.add_argument("--runtime", choices=["onnxruntime", "openvino"], help=about)


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override settings, such as model.backbone.with_cp=True",
    )


def cfg_options(args: argparse.Namespace) -> dict[str, Any]:
    if not args.cfg_options:  # An ONNX file runs without mmengine.
        return {}
    from mmengine import DictAction

    if malformed := [option for option in args.cfg_options if "=" not in option]:
        raise InputError(f"--cfg-options takes KEY=VALUE, got {malformed[0]!r}")
    parsed = argparse.Namespace()
    DictAction([], "options")(argparse.ArgumentParser(), parsed, args.cfg_options)
    return parsed.options


def add_data(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "data", "The layout and the classes are found from --data-root; the rest settle doubts."
    )
    group.add_argument("--data-root", metavar="DIR", help="the data set's folder")
    for split in ("train", "val"):
        group.add_argument(
            f"--{split}-ann", metavar="PATH", help=f"the {split} split's label file, or its folder of labels or masks"
        )
        group.add_argument(f"--{split}-dir", metavar="DIR", help=f"the {split} split's images")
    group.add_argument(
        "--classes", nargs="+", metavar="NAME", help="the class names in order, or a file that lists them"
    )
    group.add_argument(
        "--ignore-index", nargs="+", metavar="VALUE", help="mask values that are no class (default: 255), or none"
    )
    formats = ["coco", "yolo", "voc", "labelme", "cvat"]
    group.add_argument("--data-format", choices=formats, help="the labels to read, if the folder has several kinds")
    about_crowds = "train on objects that are marked as crowd or difficult, as CVAT marks brushed ones"
    group.add_argument("--crowd-as-objects", action="store_true", help=about_crowds)


def data_options(args: argparse.Namespace) -> "DataOptions":
    from ..apis import DataOptions

    return DataOptions(**{name: getattr(args, name) for name in DataOptions.__dataclass_fields__})


def add_classifier_analysis(parser: argparse.ArgumentParser, data_root: str, about_root: str) -> None:
    add_checkpoint(parser)
    add_device(parser)
    add_white_level(parser)
    parser.add_argument("--val-dir", metavar="DIR", help="in place of --data-root: score every image in this folder")
    parser.add_argument("--data-root", default=data_root, metavar="DIR", help=f"{about_root} (default: %(default)s)")


def classifier_and_data(args: argparse.Namespace) -> tuple[Any, "DataOptions"]:
    from ..apis import DataOptions, load_model

    model = load_model(args.config, args.checkpoint, args.device, cfg_options(args), white_level=args.white_level)
    return model, DataOptions(None if args.val_dir else args.data_root, val_dir=args.val_dir)


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--work-dir", metavar="DIR", help="for logs, checkpoints and metrics (default: work_dirs/CONFIG)"
    )
    add_amp(parser)
    parser.add_argument("--show-dir", metavar="DIR", help="save a picture of each prediction here")
    parser.add_argument(
        "--nproc",
        type=int,
        metavar="N",
        help="start N processes under torchrun; reads NNODES, NODE_RANK, MASTER_ADDR and PORT",
    )
    add_preprocessing(parser)
    add_device(parser)
    # Launchers pass these, but the environment says the same.
    parser.add_argument("--launcher", choices=["none", "pytorch"], help=argparse.SUPPRESS)
    parser.add_argument("--local-rank", "--local_rank", help=argparse.SUPPRESS)
    add_data(parser)


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    shared = {name: getattr(args, name) for name in ("work_dir", "amp", "show_dir", "device")} | preprocessing(args)
    return shared | {"data": data_options(args), "cfg_options": cfg_options(args), "processes": _processes(args.nproc)}


def _processes(count: int | None) -> "Processes | None":
    from ..apis import Processes

    if count is None:
        return None
    try:
        nodes, rank, port = (int(os.environ.get(name) or 0) for name in ("NNODES", "NODE_RANK", "PORT"))
    except ValueError as error:
        raise InputError(f"NNODES, NODE_RANK and PORT must be whole numbers ({error})") from error
    return Processes(count, nodes or 1, rank, os.environ.get("MASTER_ADDR") or "127.0.0.1", port or None)


def image_size(text: str) -> tuple[int, int]:
    """``512`` or ``800x1344``, as (height, width)."""
    sides = [int(side) for side in text.split("x")]
    if len(sides) > 2 or min(sides) < 4:
        raise ValueError(text)
    return sides[0], sides[-1]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
