"""Train a config, on its own data set or yours."""

import argparse

from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)
    about_backbone = "put this CycleMLP (b1 to b5, tiny, ...) in place of the config's four-stage backbone"
    parser.add_argument("--backbone", metavar="ARCH", help=about_backbone)
    parser.add_argument("--epochs", type=arguments.positive, metavar="N", help="the run's length; the schedule follows")
    about_batch = "images in each update, over all processes"
    parser.add_argument("--batch-size", type=arguments.positive, metavar="N", help=about_batch)
    parser.add_argument("--lr", type=float, metavar="X", help="the learning rate; default: fitted to the batch")
    parser.add_argument("--pretrained", metavar="FILE|URL|none", help="the backbone's starting weights")
    parser.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="FILE",
        help="continue from the work directory's last checkpoint, or from FILE",
    )
    parser.add_argument("--overwrite", action="store_true", help="start anew in a work directory that has checkpoints")
    parser.add_argument(
        "--auto-scale-lr",
        action="store_true",
        help="scale the learning rate to the batch, instead of accumulating gradients",
    )
    arguments.add_run(parser)


def run(args: argparse.Namespace) -> None:
    from ..apis import train

    names = ("backbone", "epochs", "batch_size", "lr", "pretrained", "overwrite", "auto_scale_lr")
    own = {name: getattr(args, name) for name in names}
    resume = True if args.resume == "auto" else args.resume  # OpenMMLab's spelling
    train(args.config, resume=resume, **own, **arguments.run_options(args))
