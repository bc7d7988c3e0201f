"""Check weights against a model before any of them is copied.

A backbone may define ``adapt_weights(state)``, to drop or resize tensors or to refuse them, and
``may_start_fresh(key)``, for tensors that a classification file does not have.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from torch import Tensor, nn

from ..errors import InputError, first_few
from ..paths import absolute
from .layouts import model_state, unwrap
from .read import read_checkpoint

_BACKBONE = "backbone."


def _adapted(backbone: Any, state: dict[str, Tensor], source: str) -> dict[str, Tensor]:
    if not hasattr(backbone, "adapt_weights"):
        return state
    own = {key.removeprefix(_BACKBONE): value for key, value in state.items() if key.startswith(_BACKBONE)}
    try:
        adapted = backbone.adapt_weights(own)
    except InputError as error:
        shapes = first_few(f"{key} {tuple(value.shape)}" for key, value in own.items())
        raise InputError(f"{source}: {error} The file has {shapes}.") from error
    others = {key: value for key, value in state.items() if not key.startswith(_BACKBONE)}
    return {_BACKBONE + key: value for key, value in adapted.items()} | others


def _parts(keys: list[str]) -> str:
    return first_few(dict.fromkeys(".".join(key.split(".")[: 3 if key.startswith(_BACKBONE) else 2]) for key in keys))


def fit_weights(
    model: Any, checkpoint: Mapping[str, Any], source: str, *, complete: bool, prefix: str | None = None
) -> dict[str, Tensor]:
    """A full state dict for ``model`` from ``checkpoint``, or an error that says what does not fit.

    The backbone must always match. Unless ``complete``, as for evaluation, other parts keep their own
    values where the file lacks them or has other shapes: a new head, or one for other classes.
    """
    own = model.state_dict()
    state = _adapted(model.backbone, model_state(checkpoint, source, prefix), source)
    missing = [key for key in own if key not in state and not key.endswith("num_batches_tracked")]
    misshapen = [key for key in own if key in state and state[key].shape != own[key].shape]
    may_start_fresh = getattr(model.backbone, "may_start_fresh", lambda key: False)

    def faults(in_backbone: bool) -> str:
        def pick(keys: Any) -> list[str]:
            return [key for key in keys if key.startswith(_BACKBONE) == in_backbone]

        found = {
            "missing": [k for k in pick(missing) if not may_start_fresh(k.removeprefix(_BACKBONE))],
            "of another shape": [f"{k} is {tuple(state[k].shape)}, not {tuple(own[k].shape)}" for k in pick(misshapen)],
            "not in the model": [k for k in pick(state) if k not in own and in_backbone],
        }
        return "".join(f"\n  {len(keys)} {kind}: {first_few(keys, 3, '; ')}" for kind, keys in found.items() if keys)

    if report := faults(in_backbone=True):
        raise InputError(f"{source}: the weights are not those of this backbone (another arch?). Tensors{report}")
    if complete and (missing or misshapen):
        raise InputError(
            f"{source}: it has no weights that fit {_parts(missing + misshapen)}, which would be scored at random. "
            "Use a checkpoint trained with this config and these classes; a backbone's weights are for "
            f"--pretrained.{faults(in_backbone=False)}"
        )
    loaded = {key: value for key, value in state.items() if key in own and key not in misshapen}
    fresh = f"; starting fresh: {_parts(missing + misshapen)}" if missing or misshapen else ""
    print_log(f"Loaded {len(loaded)} tensors from {unwrap(checkpoint, source)[1]}{fresh}", "current")
    return {**own, **loaded}


def split_init_cfg(init_cfg: dict | list[dict] | None) -> tuple[list[dict], list[dict]]:
    """The steps of an ``init_cfg`` that draw weights at random, and those that load a file."""
    steps = [init_cfg] if isinstance(init_cfg, dict) else init_cfg or []
    files = [step for step in steps if "Pretrained" in str(step.get("type", "Pretrained"))]
    if not all(step.get("checkpoint") for step in files):
        raise InputError(
            "This recipe starts from ImageNet weights, and none that fit it are published. Train its "
            "configs/cls counterpart and pass --pretrained FILE (model.backbone.init_cfg.checkpoint), "
            "or pass --pretrained none (init_cfg=None) to start from random weights."
        )
    return [step for step in steps if step not in files], files


def starting_from(source: str | Path) -> dict[str, str] | None:
    """The ``init_cfg`` for a file, a URL, or ``none`` for random weights."""
    return None if str(source).lower() == "none" else {"type": "Pretrained", "checkpoint": absolute(source)}


def load_backbone(backbone: nn.Module, source: str | Path, prefix: str | None = None) -> None:
    """Load the backbone's part of a file."""
    model = nn.ModuleDict({"backbone": backbone})
    model.load_state_dict(fit_weights(model, read_checkpoint(source), str(source), complete=False, prefix=prefix))
