"""CycleMLP in timm. After ``import mmcyclemlp.timm``, ``timm.create_model("cyclemlp_b2")`` works, for every size."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from .checkpoints import fit_weights, local_file, read_checkpoint
from .errors import InputError
from .models.cyclemlp import ARCHS, CycleMLP, CycleStage

try:
    from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
    from timm.layers import ClassifierHead
    from timm.models import FeatureInfo, build_model_with_cfg, generate_default_cfgs, register_model
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}. mmcyclemlp.timm needs `pip install 'mmcyclemlp[timm]'`.") from error

_STRIDES = (4, 8, 16, 32)


class _Adapter(nn.Module):
    """Holds our backbone under the name that it has in our checkpoints. ``settings`` go to ``CycleMLP``."""

    def __init__(self, arch: str, in_chans: int = 3, output_stride: int = 32, **settings: Any) -> None:
        super().__init__()
        if output_stride != _STRIDES[-1]:
            raise InputError(f"CycleMLP has no dilated form, so output_stride must be 32, not {output_stride}")
        self.in_chans = in_chans
        self.backbone = CycleMLP(arch, in_channels=in_chans, **settings)

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        for stage in self.modules():
            if isinstance(stage, CycleStage):
                stage.with_cp = enable

    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        """The layers, for timm's layer-wise decay."""
        stages = [(r"^backbone\.stages\.(\d+)\.downsample", (0,)), (r"^backbone\.stages\.(\d+)\.blocks\.(\d+)", None)]
        return {"stem": r"^backbone\.stem", "blocks": r"^backbone\.stages\.(\d+)" if coarse else stages}


def _stage_facts(arch: str) -> list[dict[str, Any]]:
    stages = enumerate(zip(ARCHS[arch].channels, _STRIDES, strict=True))
    return [{"num_chs": width, "reduction": stride, "module": f"backbone.stages.{i}"} for i, (width, stride) in stages]


class CycleMLPFeatures(_Adapter):
    """What ``features_only=True`` gives: a list of (N, C, H, W) maps. As in timm, one number means the last so many."""

    def __init__(self, arch: str, out_indices: int | Sequence[int] = (0, 1, 2, 3), **settings: Any) -> None:
        stages = range(-out_indices, 0) if isinstance(out_indices, int) else out_indices
        super().__init__(arch, out_indices=stages, **settings)
        self.feature_info = FeatureInfo(_stage_facts(arch), self.backbone.out_indices)

    def forward(self, x: Tensor) -> list[Tensor]:
        return list(self.backbone(x))


class CycleMLPClassifier(_Adapter):
    """The backbone under timm's pooling and linear head."""

    def __init__(
        self, arch: str, num_classes: int = 1000, global_pool: str = "avg", drop_rate: float = 0.0, **settings: Any
    ) -> None:
        if "out_indices" in settings:
            raise InputError("out_indices needs features_only=True")
        super().__init__(arch, **settings)
        self.num_classes, self.feature_info = num_classes, _stage_facts(arch)
        self.num_features = self.head_hidden_size = self.backbone.out_channels[-1]
        self.head = ClassifierHead(self.num_features, num_classes, global_pool, drop_rate)
        if num_classes:  # As in the paper.
            nn.init.normal_(self.head.fc.weight, std=0.02)
            nn.init.zeros_(self.head.fc.bias)

    def get_classifier(self) -> nn.Module:
        return self.head.fc

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        self.num_classes = num_classes
        self.head.reset(num_classes, global_pool)

    def forward_features(self, x: Tensor) -> Tensor:
        return self.backbone(x)[0]

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        return self.head(x, pre_logits=pre_logits)

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))


def _load_pretrained(model: Any, name: str, cache_dir: str | Path | None) -> None:
    """With our loader: timm's knows neither the authors' layout nor their offsets, and forgives missing tensors."""
    sources = model.pretrained_cfg
    if sources.get("state_dict"):
        source, checkpoint = "state_dict", sources["state_dict"]
    elif source := sources.get("file") or sources.get("url"):
        checkpoint = read_checkpoint(local_file(source, cache_dir))
    else:
        raise InputError(
            f"{name}: no weights are published for it. Give pretrained=False, or pretrained_cfg_overlay=dict(file=...)."
        )
    model.load_state_dict(fit_weights(model, checkpoint, str(source), complete=False))


def _entry_point(arch: str) -> Callable[..., nn.Module]:
    name = f"{CycleMLP.family}_{arch}"

    def create(pretrained: bool = False, features_only: bool = False, **settings: Any) -> nn.Module:
        place = {key: settings.pop(key, None) for key in ("device", "dtype")}
        kind = CycleMLPFeatures if features_only else CycleMLPClassifier
        unused: Any = ("num_classes", "global_pool", "drop_rate") if features_only else ()
        model = build_model_with_cfg(kind, name, False, kwargs_filter=unused, arch=arch, **settings)
        if pretrained:
            _load_pretrained(model, name, settings.get("cache_dir"))
        return model.to(**place)

    create.__name__ = name
    return create


_PUBLISHED = CycleMLP.published()
_EVALUATION = {
    "input_size": (3, 224, 224),
    "pool_size": (7, 7),
    "crop_pct": 224 / 256,
    "interpolation": "bicubic",
    "mean": IMAGENET_DEFAULT_MEAN,
    "std": IMAGENET_DEFAULT_STD,
    "num_classes": 1000,
    "first_conv": "backbone.stem.proj",
    "classifier": "head.fc",
}
# timm's registry reads this name from the module.
default_cfgs = generate_default_cfgs(
    {f"{CycleMLP.family}_{arch}": {**_EVALUATION, "url": _PUBLISHED.get(arch, "")} for arch in ARCHS}
)
globals().update({create.__name__: register_model(create) for create in map(_entry_point, ARCHS)})
