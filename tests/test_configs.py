"""The shipped configs, against the papers' tables and recipes."""

import functools
import math

import numpy as np
import pytest
import torch
import yaml
from mmengine.dataset import Compose
from mmengine.optim import build_optim_wrapper
from mmengine.registry import PARAM_SCHEDULERS, DefaultScope

from mmcyclemlp import InputError, apis, config_path, ops
from mmcyclemlp.analysis.flops import count_flops
from mmcyclemlp.inference.description import describe
from mmcyclemlp.inference.model import build_model
from mmcyclemlp.paths import shipped_configs

from .helpers import ROOT

B = [f"b{i}" for i in range(1, 6)]
SWIN_STYLE = ["tiny", "small", "base"]


def rows(prefix, archs, values):
    return {f"{prefix}cyclemlp_{arch}": value for arch, value in zip(archs, values, strict=True)}


# Millions of parameters, as printed in Tables 11, 6, 6, 7, 8, 9, 4 and 14.
PRINTED_PARAMETERS = {
    **rows("", B + SWIN_STYLE, ["15.2", "26.8", "38.4", "51.8", "75.7", "28.3", "49.6", "87.7"]),
    **rows("retinanet_", B, ["24.9", "36.5", "48.1", "61.5", "85.9"]),
    **rows("mask_rcnn_", [*B, "tiny"], ["34.8", "46.5", "58.0", "71.5", "95.3", "48"]),
    **rows("fpn_", B, ["18.9", "30.6", "42.1", "55.6", "79.4"]),
    **rows("upernet_", SWIN_STYLE, ["60", "81", "121"]),
    **rows("", ["b2_no_width", "b2_no_height", "b2_no_channel"], ["24.5"] * 3),
    **rows("", ["b2_two_width", "b2_two_height", "b2_conv_100e", "b2_step3_100e"], ["26.8", "26.8", "34.3", "26.8"]),
}
# Billions of multiply-adds, from Tables 11, 7 and 9.
PRINTED_MULTIPLY_ADDS = {
    **rows("", B + SWIN_STYLE, [2.1, 3.9, 6.9, 10.1, 12.3, 4.4, 8.6, 15.2]),
    "mask_rcnn_cyclemlp_tiny": 260,
    **rows("upernet_", SWIN_STYLE, [937, 1024, 1166]),
}


@functools.cache
def cost(name):
    """(parameters, multiply-adds), from a model that has shapes but no values."""
    with torch.device("meta"):
        found, _ = count_flops(name)
    return sum(found.parameters.values()), sum(found.multiply_adds.values())


@functools.cache
def listed():
    index = yaml.safe_load((ROOT / "model-index.yml").read_text())
    return {m["Name"]: m for file in index["Import"] for m in yaml.safe_load((ROOT / file).read_text())["Models"]}


@pytest.mark.parametrize("name", shipped_configs())
def test_every_config_builds_and_is_listed_with_its_measured_size(name):
    entry = listed()[name]
    assert ROOT / entry["Config"] == shipped_configs()[name]
    assert cost(name) == (entry["Metadata"]["Parameters"], entry["Metadata"]["FLOPs"])
    assert f"[{name}]" in (ROOT / "docs/model_zoo.md").read_text() or name.startswith("demo")
    torch.save({"meta": {"cfg": apis.load_config(name).pretty_text}}, "stored.pth")
    assert describe(None, "stored.pth").config.model.type == apis.load_config(name).model.type
    if printed := PRINTED_PARAMETERS.get(name):
        decimals = len(printed.partition(".")[2])
        assert abs(round(cost(name)[0] / 1e6, decimals) - float(printed)) < 1.01 * 10**-decimals
    if printed := PRINTED_MULTIPLY_ADDS.get(name):
        assert cost(name)[1] / 1e9 == pytest.approx(printed, rel=0.03)


def test_the_tables_above_name_real_configs():
    assert PRINTED_PARAMETERS.keys() | PRINTED_MULTIPLY_ADDS.keys() <= shipped_configs().keys() == listed().keys()


def test_flops_count_attention_and_do_not_depend_on_the_back_end():
    arch = {"_delete_": True, "channels": 32, "depth": 1, "heads": 2, "mlp_ratio": 1, "tokenizer": "patch"}
    options = {"model.backbone.arch": arch, "model.head.in_channels": 32}
    for backend in ("cpp", "reference"):
        with ops.backend(backend):
            found, _ = count_flops("t2t_vit_14", (64, 64), options)
        assert found.multiply_adds["backbone"] == 16 * 768 * 32 + 17 * 6 * 32**2 + 2 * 17**2 * 32
        assert "native_layer_norm" in found.uncounted


def test_names_and_paths():
    path = str(ROOT / "configs/det/retinanet_cyclemlp_b2.py")
    for name in ("retinanet_cyclemlp_b2", "det/retinanet_cyclemlp_b2.py", "mmcyclemlp::det/retinanet_cyclemlp_b2.py"):
        assert config_path(name) == path
    with pytest.raises(InputError, match="Did you mean retinanet_cyclemlp_b"):
        config_path("retinanet_cyclemlp_b9")


def optimizer_of(name, model=None):
    config = apis.load_config(name)
    with DefaultScope.overwrite_default_scope(config.default_scope):
        return config, build_optim_wrapper(model or torch.nn.Linear(1, 1), config.optim_wrapper)


def rates(name, per_epoch=1):
    """The learning rate of every iteration."""
    config, wrapper = optimizer_of(name)
    epochs = config.train_cfg.get("max_epochs", 1)
    total = config.train_cfg.get("max_iters", epochs * per_epoch)
    phases = [{"end": epochs if phase.get("by_epoch", True) else total, **phase} for phase in config.param_scheduler]
    schedulers = [PARAM_SCHEDULERS.build(phase, default_args={"optimizer": wrapper}) for phase in phases]
    curve = []
    for step in range(1, total + 1):
        curve.append(wrapper.param_groups[0]["lr"])
        for scheduler in schedulers:
            if not scheduler.by_epoch or step % per_epoch == 0:
                scheduler.step()
    return np.array(curve)


def warm_cosine(t, peak):
    return 1e-6 + (peak - 1e-6) * t / 5 if t < 5 else 1e-5 + (peak - 1e-5) * (1 + math.cos(math.pi * t / 300)) / 2


@pytest.mark.lane
def test_classification_schedules():
    assert rates("cyclemlp_b2") == pytest.approx([warm_cosine(max(e - 1, 0), 1e-3) for e in range(300)])
    for name, peak in (("t2t_vit_12", 1e-3), ("t2t_vit_14", 5e-4)):
        assert rates(name) == pytest.approx([warm_cosine(e, peak) for e in range(300)] + [1e-5] * 10)
    assert rates("t2t_vit_14_cifar10")[[0, 30]] == pytest.approx([0.05, (0.05 + 2e-4) / 2])


@pytest.mark.parametrize(
    ("name", "epochs"),
    [
        ("retinanet_cyclemlp_b1", (8, 3, 1)),
        ("mask_rcnn_cyclemlp_b1", (8, 3, 1)),
        ("mask_rcnn_cyclemlp_tiny", (27, 6, 3)),
    ],
)
def test_detection_schedules(name, epochs):
    expected = np.repeat([1e-4, 1e-5, 1e-6], 100 * np.array(epochs))
    expected[:500] *= np.linspace(1e-3, 1, 500)
    assert rates(name, per_epoch=100) == pytest.approx(expected)


def test_segmentation_schedules():
    np.testing.assert_allclose(rates("fpn_cyclemlp_b1"), 2e-4 * np.linspace(1, 0, 40_000) ** 0.9, atol=1e-12)
    expected = np.concatenate([np.linspace(1e-6, 1, 1500), np.linspace(1, 0, 158_500)])
    np.testing.assert_allclose(rates("upernet_cyclemlp_tiny"), 6e-5 * expected, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "batch", "decay", "is_exempt"),
    [
        ("cyclemlp_b1", 1024, 0.05, lambda name, p: p.ndim == 1),
        ("t2t_vit_7", 1024, 0.03, lambda name, p: p.ndim == 1 or "cls_token" in name),
        ("t2t_vit_19", 512, 0.065, lambda name, p: p.ndim == 1 or "cls_token" in name),
        ("retinanet_cyclemlp_b1", 16, 1e-4, lambda name, p: False),
        ("mask_rcnn_cyclemlp_b1", 16, 1e-4, lambda name, p: False),
        ("mask_rcnn_cyclemlp_tiny", 16, 0.05, lambda name, p: "norm" in name),
        ("fpn_cyclemlp_b1", 32, 1e-4, lambda name, p: False),
        ("upernet_cyclemlp_tiny", 16, 0.01, lambda name, p: "norm" in name or ".bn." in name),
    ],
)
def test_batch_and_weight_decay(name, batch, decay, is_exempt):
    with torch.device("meta"):
        model = build_model(apis.load_config(name))
    config, wrapper = optimizer_of(name, model)
    decays = {id(p): group["weight_decay"] for group in wrapper.optimizer.param_groups for p in group["params"]}
    assert [decays[id(p)] for p in model.parameters()] == [
        0 if is_exempt(*item) else decay for item in model.named_parameters()
    ]
    assert len(wrapper.optimizer.param_groups) <= 3
    assert (
        config.global_batch_size
        == config.auto_scale_lr.base_batch_size
        == 8 * config.train_dataloader.batch_size
        == batch
    )


def resized(name, height, width, tta=False):
    config = apis.load_config(name)
    steps = config.tta_pipeline if tta else config.test_dataloader.dataset.pipeline
    if tta:
        steps[1].transforms = [step for step in steps[1].transforms if step[0].type != "LoadAnnotations"]
    with DefaultScope.overwrite_default_scope(config.default_scope):
        pipeline = Compose([step for step in steps if not step.type.startswith(("Load", "CenterCrop"))])
    meta = {"img_shape": (height, width), "ori_shape": (height, width), "img_id": 0, "img_path": ""}
    inputs = pipeline({"img": np.zeros((height, width, 3), np.uint8), **meta})["inputs"]
    return [tuple(view.shape[1:]) for view in inputs] if tta else tuple(inputs.shape[1:])


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        ("cyclemlp_b2", (300, 600), (256, 512)),
        ("t2t_vit_14", (300, 600), (248, 496)),
        ("t2t_vit_14_384", (300, 600), (426, 852)),
        ("retinanet_cyclemlp_b2", (200, 500), (800, 2000)),
        ("mask_rcnn_cyclemlp_b2", (500, 200), (2000, 800)),
        ("mask_rcnn_cyclemlp_tiny", (200, 500), (533, 1333)),
        ("fpn_cyclemlp_b2", (512, 683), (512, 704)),
        ("upernet_cyclemlp_tiny", (256, 341), (512, 682)),
    ],
)
def test_test_time_resize(name, size, expected):
    assert resized(name, *size) == expected


def test_multi_scale_testing_scales_the_test_size_not_the_image():
    sides = [round(512 * ratio) for ratio in (0.5, 0.75, 1, 1.25, 1.5, 1.75) for _ in range(2)]
    assert resized("upernet_cyclemlp_tiny", 100, 200, tta=True) == [(side, 2 * side) for side in sides]


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, path in shipped_configs().items()
        if path.parts[-2] in ("det", "seg") or path.parts[-3] in ("det", "seg")
    ],
)
def test_no_dense_recipe_starts_from_random_weights_unasked(name):
    backbone = apis.load_config(name).model.backbone
    if name.endswith("_nano"):  # It is made to need no download.
        assert "init_cfg" not in backbone
    else:
        assert backbone.init_cfg.type == "Pretrained"


def test_a_recipe_without_published_weights_asks_for_them(shapes):
    with pytest.raises(InputError, match="--pretrained"):
        apis.train("upernet_cyclemlp_tiny", data=apis.DataOptions(str(shapes["seg"])))
