import argparse

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mmcyclemlp import InputError, ops
from mmcyclemlp.checkpoints import fit_weights, load_backbone, read_checkpoint
from mmcyclemlp.models import T2TViT
from mmcyclemlp.models.layers.tokenizers import PatchNormLinear, PerformerLayer, SoftSplit

from ..helpers import assert_close, golden, golden_input, golden_weight, randomised
from .test_cyclemlp import assert_matches_reference

TINY = {"channels": 32, "depth": 3, "heads": 2}
GOLDEN = {
    "t2t_vit_7": {"arch": "7"},
    "t2t_vit_14": {"arch": "14"},
    "t2t_vit_t_14": {"arch": "14", "tokenizer": "transformer"},
    "t2t_vit_14_resnext": {"arch": "resnext"},
    "t2t_vit_14_wide": {"arch": "wide"},
    "t2t_vit_14_se": {"arch": "se"},
    "t2t_vit_dense": {"arch": "dense"},
    "t2t_vit_16_ghost": {"arch": "ghost"},
}


def load_weights(model, path, complete):
    model.load_state_dict(fit_weights(model, read_checkpoint(path), str(path), complete=complete))


def sinusoids(positions, width):
    angles = np.arange(positions)[:, None] / 10000 ** (2 * (np.arange(width) // 2) / width)
    angles[:, 0::2], angles[:, 1::2] = np.sin(angles[:, 0::2]), np.cos(angles[:, 1::2])
    return torch.from_numpy(angles).float().double()[None]


def authors_state(name):
    keys = golden("t2t-vit")[name]["keys"]
    return {key: sinusoids(*shape[1:]) if key == "pos_embed" else golden_weight(key, shape) for key, shape in keys}


def classifier(classes=1000, **options):
    backbone = T2TViT(**options)
    head = torch.nn.ModuleDict({"fc": torch.nn.Linear(backbone.out_channels[0], classes)})
    return torch.nn.ModuleDict({"backbone": backbone, "head": head}).eval()


@pytest.mark.parametrize("name", GOLDEN)
def test_golden_values(name, tmp_path):
    state, expected = authors_state(name), golden("t2t-vit")[name]
    model = classifier(**GOLDEN[name]).requires_grad_(False)
    for field in sorted(expected.keys() - {"keys"}):
        factor = 0.5 if field == "logits_half_kqv" else 1
        ema = {f"module.{key}": value * factor if key.endswith("kqv.weight") else value for key, value in state.items()}
        torch.save({"state_dict": {}, "state_dict_ema": ema, "args": argparse.Namespace()}, tmp_path / "t2t.pth.tar")
        load_weights(model.double(), tmp_path / "t2t.pth.tar", complete=True)
        for dtype, backend, tolerance in [
            (torch.float64, "cpp", 1e-9),
            (torch.float32, "cpp", 3e-5),
            (torch.float32, "reference", 3e-5),
        ]:
            with ops.backend(backend):
                logits = model.to(dtype).head.fc(model.backbone(golden_input(1, 3, 224, 224).to(dtype))[0])
            assert_close(logits[0, :32], expected[field], tolerance)


@pytest.mark.parametrize(
    ("arch", "tokenizer", "count"),
    [
        ("7", None, 4_255_694), ("10", None, 5_834_702), ("12", None, 6_887_374), ("14", None, 21_465_806),
        ("19", None, 39_085_070), ("24", None, 64_000_974), ("14", "transformer", 21_465_422),
        ("19", "transformer", 39_084_686), ("24", "transformer", 64_000_590), ("14", "conv", 21_346_344),
        ("wide", None, 25_000_910), ("resnext", None, 21_465_806), ("se", None, 21_723_854),
        ("dense", None, 23_617_750), ("ghost", None, 16_173_518), ("vit-s16", None, 48_754_408),
        ("vit-deep-narrow", None, 24_405_352), ("vit-se", None, 49_344_232), ("vit-resnext", None, 48_754_408),
        ("vit-ghost", None, 32_248_552),
    ],
)  # fmt: skip
def test_trainable_parameter_counts(arch, tokenizer, count):
    with torch.device("meta"):
        model = classifier(arch=arch, tokenizer=tokenizer)
    assert sum(p.numel() for p in model.parameters()) == count


def test_a_new_position_table_is_the_papers():
    assert_close(T2TViT("7").pos_embed, sinusoids(197, 256), 1e-7)


@pytest.mark.parametrize("tokenizer", ["performer", "transformer", "conv", "patch"])
@pytest.mark.parametrize("size", [(225, 225), (56, 112), (112, 448)])
def test_any_image_size(tokenizer, size):
    model = T2TViT(TINY, tokenizer, out_type="featmap", out_indices=(0, 2)).eval()
    grid = [side // 16 if tokenizer == "patch" else -(-((side + 1) // 4) // 4) for side in size]
    assert [list(out.shape) for out in model(torch.randn(1, 3, *size))] == [[1, 32, *grid]] * 2


def test_a_rectangle_with_196_tokens_gets_its_own_table():
    model = T2TViT(TINY, "patch").eval()
    square = model.pos_embed[:, 1:].mT.reshape(1, 32, 14, 14)
    seen = []
    model.blocks[0].register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    model(torch.zeros(1, 3, 112, 448))
    expected = F.interpolate(square, (7, 28), mode="bicubic").flatten(2).mT + model.tokenizer.proj.bias
    assert_close(seen[0][:, 1:], expected, 1e-6)


@pytest.mark.parametrize(
    "options",
    [{}, {"tokenizer": "transformer"}, {"kernels": (10, 6, 6)}, {"strides": (4, 1, 4)}, {"strides": (4, 4, 1)}],
)
def test_the_fast_path_matches_float64(options):
    model = T2TViT(TINY, img_size=48, **options).eval()
    randomised(model.blocks)
    assert_matches_reference(model, torch.randn(2, 3, 48, 56))


def test_flat_patches_keep_their_precision():
    layer = randomised(PatchNormLinear(3, SoftSplit(7, 4), 8, bias=True))
    x = 2 + 0.01 * torch.randn(1, 3, 32, 32)
    found = layer(x)
    with ops.backend("reference"):
        assert_close(found, layer.double()(x.double()), 1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("factor", [2, 30])
def test_the_performer_stays_finite_under_autocast(device, dtype, factor):
    layer = PerformerLayer(3, SoftSplit(7, 4)).to(device)
    with torch.no_grad():
        layer.embed.linear.weight.normal_(std=0.02)[:128] *= factor
    with torch.autocast(device, dtype):
        out = layer(torch.randn(2, 3, 32, 32, device=device))
    out.float().square().mean().backward()
    assert out.isfinite().all()
    assert all(p.grad.isfinite().all() for p in layer.parameters())


@pytest.mark.parametrize("frozen", [-1, 0, 1])
@pytest.mark.parametrize("arch", [TINY, {**TINY, "se": True, "ghost": True}, {**TINY, "depth": (1, 1), "growth": 8}])
def test_every_trainable_parameter_gets_a_gradient(arch, frozen):
    model = T2TViT(arch, out_type="featmap", out_indices=(0, 1), frozen_stages=frozen, with_cp=True, drop_path_rate=0.1)
    sum(out.square().mean() for out in model.train()(torch.randn(2, 3, 32, 32))).backward()
    assert all((p.grad is not None) == p.requires_grad for p in model.parameters())
    assert model.cls_token.requires_grad == (frozen < 0)


@pytest.mark.parametrize("wrapper", [None, "state_dict", "net"])
def test_other_classes_and_another_table_size(wrapper, tmp_path):
    state = authors_state("t2t_vit_7") | {"pos_embed": torch.randn(1, 577, 256)}
    wrapped = {f"module.{key}": value for key, value in state.items()}
    torch.save(wrapped if wrapper is None else {wrapper: wrapped}, tmp_path / "384.pth")
    model = classifier(classes=10, arch="7")
    head = model.head.fc.weight.clone()
    load_weights(model, tmp_path / "384.pth", complete=False)
    table = F.interpolate(state["pos_embed"][:, 1:].mT.reshape(1, 256, 24, 24), (14, 14), mode="bicubic").flatten(2).mT
    assert_close(model.backbone.pos_embed, torch.cat([state["pos_embed"][:, :1], table], 1), 1e-6)
    assert torch.equal(model.head.fc.weight, head)
    assert_close(model.backbone.tokenizer.layers[1].features, state["tokens_to_token.attention2.w"], 1e-7)


@pytest.mark.parametrize("other", [{"arch": {**TINY, "heads": 4}}, {"arch": TINY, "strides": (4, 4, 1)}])
def test_weights_of_the_same_shapes_but_another_model_are_refused(other, tmp_path):
    torch.save(T2TViT(TINY).state_dict(), tmp_path / "own.pth")
    with pytest.raises(InputError, match=r"own\.pth: the weights were trained with 2 heads"):
        load_backbone(T2TViT(**other), tmp_path / "own.pth")
