"""What our backbones share: strict pretrained weights, freezing, and the depth of each parameter."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from mmengine.model import BaseModule, initialize
from torch import Tensor, nn

from .. import ops
from ..checkpoints import fit_weights, load_backbone, model_state, read_checkpoint, split_init_cfg
from ..compat.finder import mmcv_has_own_ops
from ..errors import InputError, first_few
from ..paths import published_weights

# mmcv's compiled RoIAlign ignores strides, so it would silently misread a channels-last map.
_CONTIGUOUS_OUTPUTS = mmcv_has_own_ops()


def choose_arch(arch: str | Mapping[str, Any], table: Mapping[str, Any], row_type: type) -> Any:
    """The row of ``table`` that ``arch`` names, or a new row with the fields that it gives."""
    if isinstance(arch, Mapping):
        return row_type(**arch)
    if str(arch).lower() not in table:
        raise InputError(f"Unknown arch {arch!r}: choose from {', '.join(table)}, or give a dict")
    return table[str(arch).lower()]


def choose_outputs(out_indices: int | Sequence[int], count: int) -> tuple[int, ...]:
    """``out_indices`` with negative ones resolved."""
    indices = (out_indices,) if isinstance(out_indices, int) else tuple(out_indices)
    if not indices or not all(-count <= index < count for index in indices):
        raise InputError(f"out_indices must hold values from 0 to {count - 1}, got {out_indices}")
    return tuple(index % count for index in indices)


class Backbone(BaseModule):
    """A stem and ``depth`` steps, with a norm in ``out_norms`` for each step in ``out_indices``.

    Its ``init_cfg`` loads a file completely or not at all.
    """

    family: ClassVar[str]  # How the names of its classification configs start.
    archs: ClassVar[Mapping[str, Any]]
    is_init: bool
    depth: int
    out_indices: tuple[int, ...]
    out_norms: nn.ModuleDict

    def __init__(self, init_cfg: dict | list[dict] | None, contiguous: bool = False) -> None:
        super().__init__(init_cfg)
        self.contiguous = contiguous
        self._frozen_names: list[str] = []

    @classmethod
    def published(cls) -> dict[str, str]:
        """The addresses of the published weights, by the names that ``from_pretrained`` takes."""
        found, start = published_weights(), f"{cls.family}_"
        return {name.removeprefix(start): url for name, url in found.items() if name.startswith(start)}

    @classmethod
    def from_pretrained(cls, source: str | Path, **settings: Any) -> Self:
        """A backbone with loaded weights, in evaluation mode.

        Args:
            source: A name from ``published()``, such as ``"b2"`` or ``"14"``; or a file or URL, ours or the authors'.
            settings: The constructor's arguments. Without ``arch``, the file's tensors give the variant.
        """
        name, published = str(source).lower(), cls.published()
        if name not in published and (name in cls.archs or not (Path(source).suffix or Path(source).is_file())):
            raise InputError(
                f"{source}: no weights are published under that name. Give a file, or one of {', '.join(published)}."
            )
        source = published.get(name, str(source))
        checkpoint = read_checkpoint(source)
        state = model_state(checkpoint, source)
        own = {key.removeprefix("backbone."): value for key, value in state.items() if key.startswith("backbone.")}
        try:
            found = cls._settings_for(own)
        except (KeyError, IndexError) as error:
            raise InputError(f"{source}: these are no {cls.__name__} weights. It has {first_few(own, 3)}.") from error
        if "arch" not in found | settings:
            raise InputError(f"{source}: its tensors fit no named variant of {cls.__name__}. Give arch=...")
        model = nn.ModuleDict({"backbone": (backbone := cls(**(found | settings)))})
        model.load_state_dict(fit_weights(model, checkpoint, source, complete=False))
        backbone.is_init = True
        return backbone.eval()

    @classmethod
    def _settings_for(cls, state: Mapping[str, Tensor]) -> dict[str, Any]:
        """The constructor's arguments that the shapes in ``state`` determine."""
        raise NotImplementedError

    def _layers(self) -> list[tuple[str, ...]]:
        """The stem, then each block: how the names of its parameters start."""
        raise NotImplementedError

    def get_layer_depth(self, param_name: str, prefix: str = "") -> tuple[int, int]:
        """A parameter's layer, and how many there are, as in mmpretrain.

        The stem is layer 0, and each block is one. The output norms and all that is outside the backbone are the last.
        """
        layers = [tuple(prefix + start for start in starts) for starts in self._layers()]
        depth = next((i for i, starts in enumerate(layers) if param_name.startswith(starts)), len(layers))
        return depth, len(layers) + 1

    def _reset_linear_layers(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Linear):
                # The authors truncate at +-2, which is 100 standard deviations: a plain normal.
                nn.init.normal_(module.weight, std=0.02)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def _output(self, index: int, x: Tensor) -> Tensor:
        """Norm the result of step ``index``, and move its channels to axis 1."""
        out = ops.layer_norm(x, self.out_norms[str(index)]).movedim(-1, 1)
        return out.contiguous() if self.contiguous or _CONTIGUOUS_OUTPUTS else out

    def may_start_fresh(self, key: str) -> bool:
        """A classifier has an output norm for its last step only. See ``checkpoints.fit``."""
        return key.startswith("out_norms.") and int(key.split(".")[1]) < self.depth - 1

    def _without_unbuilt(self, state: dict[str, Tensor], steps: str) -> dict[str, Tensor]:
        unbuilt = [f"{steps}.{i}." for i in range(max(self.out_indices) + 1, self.depth)]
        unbuilt += [f"out_norms.{i}." for i in range(self.depth) if i not in self.out_indices]
        return {key: value for key, value in state.items() if not key.startswith(tuple(unbuilt))}

    def _freeze(self, count: int, stem: str, steps: str) -> None:
        # In the constructor, because DDP notes which parameters need gradients when it wraps the model.
        if not -1 <= count <= self.depth:
            raise InputError(f"frozen_stages must be from -1 to {self.depth}, got {count}")
        self._frozen_names = [stem] if count >= 0 else []
        self._frozen_names += [f"{steps}.{i}" for i in range(min(count, max(self.out_indices) + 1))]
        self._frozen_names += [f"out_norms.{i}" for i in self.out_indices if i < count]
        for name in self._frozen_names:
            self.get_submodule(name).requires_grad_(False).eval()

    def _load_from_state_dict(self, state_dict: Mapping[str, Tensor], prefix: str, *args: Any) -> None:
        # OpenMMLab's `init_model` and inferencers only warn of keys that do not match, and would run at random.
        _metadata, _strict, _missing, unexpected, _errors = args
        given = {key.removeprefix(prefix) for key in state_dict if key.startswith(prefix)}
        is_authors = any(key.startswith(("network.", "tokens_to_token.")) for key in given)
        if is_authors or ((given or unexpected) and given.isdisjoint(self.state_dict())):
            raise InputError(
                f"The weights ({first_few(sorted(given) or unexpected, 3)}) are not in this model's layout, so its "
                "backbone would stay random. Load them with mmcyclemlp.apis.load_model, or run `mmcyclemlp convert`."
            )
        super()._load_from_state_dict(state_dict, prefix, *args)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self._frozen_names:
            self.get_submodule(name).eval()
        return self

    def init_weights(self) -> None:
        """Apply ``init_cfg``. The constructor has already given every layer the paper's random start."""
        if self.is_init:
            return
        others, files = split_init_cfg(self.init_cfg)
        initialize(self, others)
        for step in files:
            load_backbone(self, step["checkpoint"], step.get("prefix"))
        self.is_init = True
