"""Restricted reading, atomic writing, and loading that is complete or refused."""

from .fit import fit_weights, load_backbone, split_init_cfg, starting_from
from .latest import BEST_NAME, best_checkpoint, forget_latest, latest_checkpoint, mark_latest
from .layouts import model_state
from .read import local_file, read_checkpoint
from .write import FORMAT_KEY, FORMAT_VERSION, write_checkpoint

__all__ = [
    "BEST_NAME",
    "FORMAT_KEY",
    "FORMAT_VERSION",
    "best_checkpoint",
    "fit_weights",
    "forget_latest",
    "latest_checkpoint",
    "load_backbone",
    "local_file",
    "mark_latest",
    "model_state",
    "read_checkpoint",
    "split_init_cfg",
    "starting_from",
    "write_checkpoint",
]
