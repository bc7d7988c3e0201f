import argparse
import json
import os
import subprocess
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from mmcyclemlp import apis
from mmcyclemlp.checkpoints import latest_checkpoint

ROOT = Path(__file__).parents[1]
NARROW = {"depths": (1, 1, 1, 1), "channels": (8, 16, 24, 32)}
ON_THE_GPU_IF_ANY = [pytest.mark.gpu] * torch.cuda.is_available()  # So that tools/check_gpu.sh selects the test.
WIDTHS = list(NARROW["channels"])


def golden(name):
    return json.loads((ROOT / "tests" / "golden" / f"{name}.json").read_text())


def golden_weight(key, shape):
    z = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
    if len(shape) >= 2:
        return torch.from_numpy(z / np.sqrt(np.prod(shape[1:])))
    return torch.from_numpy(1 + 0.1 * z if key.endswith("weight") else 0.1 * z)


def golden_input(*shape):
    return torch.from_numpy(np.random.RandomState(0).standard_normal(shape))


def released_state(depths=(2, 2, 4, 2), stepsize=3):
    """A classifier's state dict in the authors' layout, with the golden weights."""
    cycle = {3: [0, 1, -1], 7: [0, 1, 2, 3, -3, -2, -1]}[stepsize]
    state = {}
    for key, shape in golden("cyclemlp")["b1_keys"]:
        parts = key.split(".")
        keys = [key]
        if parts[0] == "network" and parts[2].isdigit():
            blocks = range(depths[int(parts[1]) // 2]) if parts[2] == "0" else []
            keys = [".".join([*parts[:2], str(block), *parts[3:]]) for block in blocks]
        for name in keys:
            if name.endswith("offset"):
                table = torch.zeros(shape[1] // 2, 2)
                table[:, int("sfc_h" in name)] = torch.tensor([cycle[c % stepsize] for c in range(len(table))])
                state[name] = table.reshape(shape)
            else:
                state[name] = golden_weight(name, shape)
    return state


def save_released(path, state):
    """As the authors' training script saves it."""
    torch.save({"model": state, "model_ema": {}, "args": argparse.Namespace(lr=0.001), "epoch": 299}, path)
    return str(path)


def assert_close(found, expected, tolerance):
    """Within ``tolerance`` of the largest expected value."""
    expected = torch.as_tensor(expected, dtype=torch.float64).detach().cpu()
    assert found.shape == expected.shape
    bound = tolerance * float(expected.abs().max()) if expected.numel() else 0
    torch.testing.assert_close(found.detach().cpu().double(), expected, rtol=0, atol=bound)


def randomised(model):
    """Weights large enough that every branch, gate and bias matters."""
    with torch.no_grad():
        for parameter in model.parameters():
            scale = parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.3
            parameter.add_(scale * torch.randn_like(parameter))
    return model


def run(*command, check=True, timeout=300, **env):
    """Run a program. ``python`` and the launchers use the interpreter of the tests."""
    result = subprocess.run(
        arguments(*command), env=environment(**env), capture_output=True, text=True, timeout=timeout
    )
    assert not check or result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def arguments(*command):
    return [sys.executable if part == "python" else str(part) for part in command]


def environment(**extra):
    search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    variables = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": search_path} | extra
    return {name: str(value) for name, value in variables.items() if value is not None}


@dataclass
class Trained:
    work_dir: Path
    data: apis.DataOptions
    metrics: dict

    @property
    def checkpoint(self):
        return latest_checkpoint(self.work_dir)

    @property
    def config(self):
        return next(self.work_dir.glob("*.py"))


def _both(key, value):
    return {f"{loader}_dataloader.dataset.pipeline.{key}": value for loader in ("val", "test")}


_SMALL = {"randomness.seed": 0, "report": False} | {
    f"{loader}_dataloader.{key}": value
    for loader in ("train", "val", "test")
    for key, value in (("num_workers", 0), ("persistent_workers", False))
}
_NARROW = {**_SMALL, "model.backbone.arch": {"_delete_": True, **NARROW}}
_DET = {**_NARROW, "train_dataloader.dataset.pipeline.2.scale": (64, 64), **_both("1.scale", (64, 64))}
_SEG = {
    "model.data_preprocessor.size": (64, 64),
    "train_dataloader.dataset.pipeline.2.scale": (96, 64),
    "train_dataloader.dataset.pipeline.3.crop_size": (64, 64),
    **_both("1.scale", (96, 64)),
    "train_cfg.max_iters": 6,
}
_CLS = {**_both("1.scale", 40), **_both("2.crop_size", 32), "train_cfg.max_epochs": 2}
# For each family of recipes: a shipped config, its task, and the overrides that make it tiny.
SHORT_RUNS = {
    "retinanet": (
        "retinanet_cyclemlp_b2",
        "det",
        {
            **_DET,
            "model.neck.in_channels": WIDTHS[1:],
            "model.neck.out_channels": 16,
            "model.bbox_head.in_channels": 16,
            "model.bbox_head.feat_channels": 16,
            "model.bbox_head.stacked_convs": 1,
            "model.test_cfg.score_thr": 0.0,
            "optim_wrapper.optimizer.lr": 5e-3,
            "train_cfg.max_epochs": 3,
            "train_cfg.val_interval": 3,
        },
    ),
    "mask_rcnn": (
        "mask_rcnn_cyclemlp_b2",
        "det",
        {
            **_DET,
            "model.neck.in_channels": WIDTHS,
            "model.neck.out_channels": 16,
            **{f"model.rpn_head.{key}": 16 for key in ("in_channels", "feat_channels")},
            **{f"model.roi_head.{kind}_roi_extractor.out_channels": 16 for kind in ("bbox", "mask")},
            **{f"model.roi_head.{kind}_head.in_channels": 16 for kind in ("bbox", "mask")},
            "model.roi_head.bbox_head.fc_out_channels": 32,
            "model.roi_head.mask_head.conv_out_channels": 16,
            "model.roi_head.mask_head.num_convs": 1,
            "model.train_cfg.rcnn.sampler.num": 32,
            "model.test_cfg.rpn.max_per_img": 60,
            "model.test_cfg.rcnn.max_per_img": 20,
            "optim_wrapper.optimizer.lr": 5e-3,
            "train_cfg.max_epochs": 2,
            "train_cfg.val_interval": 2,
        },
    ),
    "fpn": (
        "fpn_cyclemlp_b2",
        "seg",
        {
            **_NARROW,
            **_SEG,
            "model.neck.in_channels": WIDTHS,
            "model.neck.out_channels": 16,
            "model.decode_head.in_channels": [16] * 4,
            "model.decode_head.channels": 16,
            "optim_wrapper.optimizer.lr": 5e-3,
        },
    ),
    "upernet": (
        "upernet_cyclemlp_tiny",
        "seg",
        {
            **_SMALL,
            **_SEG,
            "model.backbone.arch": {"_delete_": True, **NARROW, "swin_style": True},
            "model.decode_head.in_channels": WIDTHS,
            "model.decode_head.channels": 16,
            "model.auxiliary_head.in_channels": WIDTHS[2],
            "model.auxiliary_head.channels": 16,
        },
    ),
    "cyclemlp": (
        "cyclemlp_b2",
        "cls",
        {**_NARROW, **_CLS, "model.head.in_channels": WIDTHS[3], "train_dataloader.dataset.pipeline.1.scale": 32},
    ),
    "t2t_vit": (
        "t2t_vit_7",
        "cls",
        {
            **_SMALL,
            **_CLS,
            "model.backbone.arch": {"_delete_": True, "channels": 32, "depth": 2, "heads": 2},
            "model.backbone.img_size": 32,
            "model.head.in_channels": 32,
            "train_dataloader.dataset.pipeline.1.transforms": [[{"type": "RandomResizedCrop", "scale": 32}]],
        },
    ),
}


def short_config(family, path, **overrides):
    """Write a user's config that inherits a family's recipe and makes it tiny."""
    config = apis.load_config(SHORT_RUNS[family][0])
    config.merge_from_dict(SHORT_RUNS[family][2] | overrides)
    config.model.backbone.init_cfg = None
    for key in {"recipe", "global_batch_size", "param_scheduler", "custom_hooks"} - overrides.keys():
        config.pop(key, None)  # Written out again, they would be the user's, and would not be fitted.
    if "train_dataloader.batch_size" not in overrides:
        del config.train_dataloader["batch_size"]
    config.model.backbone.arch["_delete_"] = True
    Path(path).write_text(
        f"_base_ = 'mmcyclemlp::{Path(config.filename).relative_to(ROOT / 'configs')}'\n{config.pretty_text}"
    )
    return str(path)


def weights(checkpoint):
    return apis.load_model(None, checkpoint, "cpu").state_dict()
