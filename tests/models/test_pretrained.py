"""Loaded weights without a config, here and in timm; other input channels; and layer-wise decay."""

from pathlib import Path

import pytest
import segmentation_models_pytorch as smp
import timm
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope
from timm.models import adapt_input_conv
from timm.optim import param_groups_layer_decay

import mmcyclemlp.timm  # noqa: F401
from mmcyclemlp import InputError, apis, ops
from mmcyclemlp.config.backbone_needs import fit_layer_decay
from mmcyclemlp.config.overrides import configure
from mmcyclemlp.inference.model import build_model
from mmcyclemlp.models import CycleMLP, T2TViT
from mmcyclemlp.models.cyclemlp import ARCHS

from ..helpers import NARROW, SHORT_RUNS, assert_close, randomised, released_state, save_released

B1_URL = "https://github.com/ShoufaChen/CycleMLP/releases/download/v0.1/CycleMLP_B1.pth"
SMALL_VIT = {"channels": 32, "depth": 2, "heads": 2}


@pytest.fixture(scope="module")
def authors_file(tmp_path_factory):
    state = {key: value.float() for key, value in released_state().items()}
    return save_released(tmp_path_factory.mktemp("weights") / "b1.pth", state)


@pytest.fixture(scope="module")
def classifier(authors_file):
    return apis.load_model("cyclemlp_b1", authors_file, "cpu")


@pytest.fixture
def downloads(authors_file, monkeypatch):
    """Every address gives the authors' B1 file. Lists those that were asked for."""
    asked = []

    def download(url, path):
        asked.append(url)
        path.symlink_to(authors_file)

    monkeypatch.setattr("mmcyclemlp.checkpoints.read._download", download)
    return asked


def test_from_pretrained_takes_a_name_a_url_or_a_file(authors_file, classifier, downloads):
    images = torch.randn(1, 3, 40, 56)
    for source in ("B1", "https://weights.invalid/b1.pth", Path(authors_file)):
        backbone = CycleMLP.from_pretrained(source, out_indices=(1, 3))
        assert backbone.out_channels == [128, 512] and not backbone.training
        assert torch.equal(backbone(images)[1], classifier.backbone(images)[0])
    assert downloads == [B1_URL, "https://weights.invalid/b1.pth"]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (CycleMLP, {"arch": {**NARROW, "mlp_ratios": (8, 2, 4, 3)}, "in_channels": 4}),
        (CycleMLP, {"arch": {**NARROW, "swin_style": True}, "stepsize": 5}),
        (T2TViT, {"arch": "7", "tokenizer": "transformer", "img_size": 48}),
        (T2TViT, {"arch": "10", "img_size": 32}),
    ],
)
def test_a_file_gives_its_own_variant(kind, settings):
    model, images = randomised(kind(**settings)).eval(), torch.randn(1, settings.get("in_channels", 3), 48, 48)
    torch.save(model.state_dict(), "mine.pth")
    assert torch.equal(kind.from_pretrained("mine.pth")(images)[0], model(images)[0])


def test_what_from_pretrained_refuses(authors_file):
    assert T2TViT.published()["14"].endswith("/81.5_T2T_ViT_14.pth.tar")
    torch.save(T2TViT(SMALL_VIT).state_dict(), "small.pth")
    for kind, source, settings, message in [
        (CycleMLP, "tiny", {}, "tiny: no weights are published.*b1, b2, b3, b4, b5"),
        (CycleMLP, "b9", {}, "b9: no weights are published"),
        (CycleMLP, "absent.pth", {}, "absent.pth: no such checkpoint"),
        (CycleMLP, "small.pth", {}, "small.pth: these are no CycleMLP weights"),
        (CycleMLP, authors_file, {"arch": NARROW}, "not those of this backbone"),
        (T2TViT, authors_file, {}, "no T2TViT weights"),
        (T2TViT, "small.pth", {}, "small.pth: .* Give arch"),
    ]:
        with pytest.raises(InputError, match=message):
            kind.from_pretrained(source, **settings)


@pytest.mark.parametrize("count", [1, 2, 4, 7])
def test_the_stem_takes_rgb_weights_as_in_timm(count):
    rgb = CycleMLP(NARROW)
    torch.save(rgb.state_dict(), "rgb.pth")
    other = CycleMLP(NARROW, in_channels=count, init_cfg={"type": "Pretrained", "checkpoint": "rgb.pth"})
    other.init_weights()
    assert_close(other.stem.proj.weight, adapt_input_conv(count, rgb.stem.proj.weight.detach()), 1e-6)


@pytest.mark.parametrize("tokenizer", ["performer", "transformer", "conv", "patch"])
@pytest.mark.parametrize("count", [1, 6])
def test_t2t_vit_sees_the_same_image_in_other_channels(tokenizer, count):
    rgb = randomised(T2TViT(SMALL_VIT, tokenizer, img_size=32)).eval()
    images = torch.randn(2, min(count, 3), 32, 32)
    if count == 1 and tokenizer in ("performer", "transformer"):  # One channel cannot hold three different norms.
        for values in rgb.tokenizer.layers[0].embed.norm.parameters():
            values.data = values.data[:49].repeat(3)
    torch.save(rgb.state_dict(), "rgb.pth")
    other = T2TViT.from_pretrained("rgb.pth", arch=SMALL_VIT, in_channels=count).double()
    (found,) = other(images.repeat(1, max(1, count // 3), 1, 1).double())
    assert_close(found, rgb.double()(images.expand(-1, 3, -1, -1).double())[0], 1e-4)


def assert_fast_route(model):
    assert {name for name, _ in ops.routes_in(model)} == {"cpp"}


def test_timms_classifier_gives_our_logits(classifier, downloads):
    model, images = timm.create_model("cyclemlp_b1", pretrained=True).eval(), torch.randn(2, 3, 64, 48)
    assert downloads == [B1_URL]
    assert_close(model(images), classifier(images), 1e-6)
    assert_fast_route(model)
    assert timm.data.resolve_model_data_config(model)["crop_pct"] == 0.875


def test_timms_arguments(authors_file, classifier):
    loaded = {"pretrained": True, "pretrained_cfg_overlay": {"file": authors_file}}
    grey = torch.randn(2, 1, 32, 32)
    (expected,) = classifier.backbone(grey.expand(-1, 3, -1, -1))
    model = timm.create_model("cyclemlp_b1", **loaded, num_classes=5, in_chans=1, drop_path_rate=0.2).eval()
    assert model(grey).shape == (2, 5)
    assert model.backbone.stages[3].blocks[1].drop_path.rate == pytest.approx(0.2)
    model.reset_classifier(0)
    assert_close(model(grey), expected.mean((2, 3)), 1e-4)
    features = timm.create_model("cyclemlp_b1", **loaded, in_chans=1, features_only=True, out_indices=(1, -1)).eval()
    assert (features.feature_info.channels(), features.feature_info.reduction()) == ([128, 512], [8, 32])
    assert_close(features(grey)[1], expected, 1e-4)
    rates = {group["lr_scale"] for group in param_groups_layer_decay(model, layer_decay=0.5)}
    assert len(rates) >= 11 and max(rates) == 1


@pytest.mark.parametrize("arch", ARCHS)
def test_every_size_is_in_timm(arch):
    name, is_published = f"cyclemlp_{arch}", arch in ("b1", "b2", "b3", "b4", "b5")
    assert timm.is_model_pretrained(name) == is_published
    with torch.device("meta"):
        features = timm.create_model(name, features_only=True, out_indices=2)
        assert features.feature_info.channels() == list(ARCHS[arch].channels[2:])
        if not is_published:
            with pytest.raises(InputError, match=f"{name}: no weights are published"):
                timm.create_model(name, pretrained=True)


def test_a_unet_takes_a_training_step():
    model = smp.Unet("tu-cyclemlp_b1", encoder_weights=None)
    images, target = torch.randn(2, 3, 64, 64), torch.rand(2, 1, 64, 64)
    before = torch.nn.functional.mse_loss(model(images), target)
    before.backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    torch.optim.SGD(model.parameters(), 1e-3).step()
    assert torch.nn.functional.mse_loss(model(images), target) < before
    assert_fast_route(model)
    with pytest.raises(InputError, match="output_stride must be 32"):
        smp.DeepLabV3Plus("tu-cyclemlp_b1", encoder_weights=None)


def relative_rates(family, options):
    name, _, small = SHORT_RUNS[family]
    config = configure(name, small | {f"optim_wrapper.{key}": value for key, value in options.items()})
    assert fit_layer_decay(config)
    model = build_model(config)
    with DefaultScope.overwrite_default_scope(config.default_scope):
        groups = build_optim_wrapper(model, config.optim_wrapper.to_dict()).optimizer.param_groups
    rates = {
        parameter: group["lr"] / config.optim_wrapper.optimizer.lr for group in groups for parameter in group["params"]
    }
    return {name: rates[parameter] for name, parameter in model.named_parameters()}


@pytest.mark.lane
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("cyclemlp", {"paramwise_cfg.layer_decay_rate": 0.5}),
        ("retinanet", {"paramwise_cfg.layer_decay_rate": 0.5}),
        ("fpn", {"paramwise_cfg.layer_decay_rate": 0.5}),
        (
            "cyclemlp",
            {"paramwise_cfg.layer_decay_rate": 0.5, "constructor": "LearningRateDecayOptimWrapperConstructor"},
        ),
        (
            "fpn",
            {
                "paramwise_cfg": {"decay_rate": 2**-0.5, "decay_type": "stage_wise", "num_layers": 9},
                "constructor": "LearningRateDecayOptimizerConstructor",
            },
        ),
    ],
)
def test_layer_wise_decay(family, options):
    expected = {"backbone.stem.": 1 / 32} | {f"backbone.stages.{i}.": 2.0 ** (i - 4) for i in range(4)}
    for name, rate in relative_rates(family, options).items():
        assert rate == pytest.approx(next((value for start, value in expected.items() if name.startswith(start)), 1))


def test_layer_wise_decay_in_t2t_vit_keeps_other_factors():
    options = {"paramwise_cfg.layer_decay_rate": 0.5, "paramwise_cfg.custom_keys": {"head": {"lr_mult": 10}}}
    rates = relative_rates("t2t_vit", options)
    names = ("cls_token", "tokenizer.proj.weight", "blocks.0.norm1.bias", "blocks.1.norm1.bias", "out_norms.1.bias")
    assert [rates[f"backbone.{name}"] for name in names] == pytest.approx([1 / 8, 1 / 8, 1 / 4, 1 / 2, 1])
    assert rates["head.fc.bias"] == pytest.approx(10)
    with pytest.raises(InputError, match="layer_decay_rate must be above 0 and at most 1"):
        relative_rates("t2t_vit", {"paramwise_cfg.layer_decay_rate": 1.5})
