"""CycleMLP (Chen et al., ICLR 2022): block, stage, network and its variants."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmengine.logging import print_log
from torch import Tensor, nn

from .. import ops
from ..errors import InputError
from ..registry import register_model
from .backbone import Backbone, choose_arch, choose_outputs
from .layers.branches import PAPER_BRANCHES, PAPER_STEPSIZE, BranchSettings
from .layers.downsample import PatchConv, PatchMerging
from .layers.drop_path import DropPath
from .layers.input_channels import fit_convolution
from .layers.mixer import CycleMixer
from .layers.mlp import MLP


@dataclass(frozen=True)
class Arch:
    """One variant. ``swin_style`` has no gates, and patch merging between stages."""

    depths: Sequence[int]
    channels: Sequence[int]
    mlp_ratios: Sequence[float] = (4, 4, 4, 4)
    swin_style: bool = False

    def __post_init__(self) -> None:
        if not 0 < len(self.depths) == len(self.channels) <= len(self.mlp_ratios):
            raise InputError(f"depths, channels and mlp_ratios need one value for each stage, got {self}")


ARCHS = {
    "b1": Arch((2, 2, 4, 2), (64, 128, 320, 512)),
    "b2": Arch((2, 3, 10, 3), (64, 128, 320, 512)),
    "b3": Arch((3, 4, 18, 3), (64, 128, 320, 512), (8, 8, 4, 4)),
    "b4": Arch((3, 8, 27, 3), (64, 128, 320, 512), (8, 8, 4, 4)),
    "b5": Arch((3, 4, 24, 3), (96, 192, 384, 768)),
    # Reconstructions from the paper's text and Table 11: their code was never released.
    "tiny": Arch((2, 2, 6, 2), (96, 192, 384, 768), swin_style=True),
    "small": Arch((2, 2, 18, 2), (96, 192, 384, 768), swin_style=True),
    "base": Arch((2, 2, 18, 2), (128, 256, 512, 1024), swin_style=True),
    # Ours, not the paper's: small enough to train from random weights on a CPU.
    "nano": Arch((1, 1, 2, 1), (32, 48, 64, 128), (2, 2, 2, 2)),
}


class CycleBlock(nn.Module):
    """A token mixer and a channel MLP, each pre-norm and residual, on an (N, H, W, C) map."""

    def __init__(self, channels: int, mixer: CycleMixer, mlp_ratio: float, drop_path_rate: float) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(channels)
        self.mixer = mixer
        self.norm2 = nn.LayerNorm(channels)
        self.mlp = MLP(channels, int(channels * mlp_ratio), channels)
        self.drop_path = DropPath(drop_path_rate)

    def forward(self, x: Tensor) -> Tensor:
        x = ops.norm_mixer(x, self.norm1, self.mixer, self.drop_path)
        return ops.norm_mlp(x, self.norm2, self.mlp, self.drop_path)


class CycleStage(nn.Module):
    """A step down in resolution, then blocks, on an (N, H, W, C) map."""

    def __init__(self, downsample: nn.Module, blocks: Sequence[CycleBlock], with_cp: bool) -> None:
        super().__init__()
        self.downsample = downsample
        self.blocks = nn.ModuleList(blocks)
        self.with_cp = with_cp

    def forward(self, x: Tensor) -> Tensor:
        x = self.downsample(x)
        for block in self.blocks:
            x = ops.checkpointed(block, x) if self.with_cp else block(x)
        return x


def _pair(value: int | Sequence[int], second: int | None = None) -> tuple[int, int]:
    first, last = (value, second or value) if isinstance(value, int) else value
    return first, last


def _describe(tables: Sequence[Tensor]) -> str:
    """The stepsize that offset tables span, as users would give it."""
    across, along = sorted(int(span) + 1 for span in tables[-1].amax(0) - tables[-1].amin(0))
    return f"stepsize {along}" if across == 1 else f"stepsize {along}x{across}"


@register_model
class CycleMLP(Backbone):
    """The CycleMLP backbone. It returns one (N, C, H, W) map for each of ``out_indices``.

    Args:
        arch: ``b1`` to ``b5``, ``tiny``, ``small``, ``base``, ``nano``, or a dict with the fields of ``Arch``.
        stepsize: The length of the Cycle FC windows, or (length, breadth). ``None`` means 7 for a new
            model and a checkpoint's own offsets once it is loaded. A value that disagrees with a
            checkpoint is an error.
        out_indices: The stages to return, at strides 4, 8, 16 and 32. Later stages are not built.
        drop_path_rate: Stochastic depth at the last block. It rises linearly from 0.
        frozen_stages: -1 freezes nothing, 0 the stem, and k the stem and the first k stages.
        with_cp: Recompute each block in the backward pass, to save memory.
        in_channels: Channels of the image. RGB weights are fitted to any other number.
        branches: The mixer's branches (ablations). See ``BranchSettings.build``.
        dilation: A factor on all offsets (ablation).
        offset_seed: Draw the offsets at random, with this seed (ablation).
        img_size: The one image size that a ``spatial`` branch takes. Nothing else reads it.
        init_cfg: ``dict(type='Pretrained', checkpoint=PATH_OR_URL)``, for our files and the authors'.
        contiguous: Copy the outputs out of channels-last order, for a head that calls ``view`` on them.
    """

    family, archs = "cyclemlp", ARCHS

    def __init__(
        self,
        arch: str | Mapping[str, Any] = "b2",
        stepsize: int | Sequence[int] | None = None,
        out_indices: int | Sequence[int] = (3,),
        drop_path_rate: float = 0.0,
        frozen_stages: int = -1,
        with_cp: bool = False,
        in_channels: int = 3,
        branches: Sequence[str] = PAPER_BRANCHES,
        dilation: int = 1,
        offset_seed: int | None = None,
        img_size: int | Sequence[int] = 224,
        init_cfg: dict | list[dict] | None = None,
        contiguous: bool = False,
    ) -> None:
        super().__init__(init_cfg, contiguous)
        self.arch: Arch = choose_arch(arch, ARCHS, Arch)
        depths, widths = self.arch.depths, self.arch.channels
        self.depth = len(depths)
        self.out_indices = choose_outputs(out_indices, self.depth)
        self.out_channels = [widths[i] for i in self.out_indices]
        self._adopts_offsets = (stepsize, dilation, offset_seed, tuple(branches)) == (None, 1, None, PAPER_BRANCHES)

        window = _pair(PAPER_STEPSIZE if stepsize is None else stepsize, 1)
        rates = (drop_path_rate * i / max(1, sum(depths) - 1) for i in itertools.count())
        seeds = itertools.repeat(None) if offset_seed is None else itertools.count(offset_seed << 16)
        height, width = ((side + 1) // 4 for side in _pair(img_size))
        self.stem = PatchConv(in_channels, widths[0], 7, stride=4, padding=2)
        self.stages = nn.ModuleList()
        for i, channels in enumerate(widths[: max(self.out_indices) + 1]):
            settings = BranchSettings(channels, window, dilation, (-(-height >> i), -(-width >> i)))
            blocks = []
            for _ in range(depths[i]):
                parts = [settings.build(kind, next(seeds)) for kind in branches]
                mixer = CycleMixer(channels, parts, gated=not self.arch.swin_style)
                blocks.append(CycleBlock(channels, mixer, self.arch.mlp_ratios[i], next(rates)))
            self.stages.append(CycleStage(self._downsample(i), blocks, with_cp))
        # DDP refuses parameters without gradients, so only the stages that are returned get a norm.
        self.out_norms = nn.ModuleDict({str(i): nn.LayerNorm(widths[i]) for i in self.out_indices})
        self._reset_linear_layers()
        self._freeze(frozen_stages, "stem", "stages")

    def _downsample(self, stage: int) -> nn.Module:
        if stage == 0:
            return nn.Identity()
        before, after = self.arch.channels[stage - 1 : stage + 1]
        return PatchMerging(before, after) if self.arch.swin_style else PatchConv(before, after, 3, stride=2, padding=1)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        x = self.stem(x.permute(0, 2, 3, 1))
        outputs = {}
        for i, stage in enumerate(self.stages):
            x = stage(x)
            if i in self.out_indices:
                outputs[i] = self._output(i, x)
        return tuple(outputs[i] for i in self.out_indices)

    def _layers(self) -> list[tuple[str, ...]]:
        layers: list[tuple[str, ...]] = [("stem.",)]
        for i in range(len(self.stages)):
            first, *others = (f"stages.{i}.blocks.{j}." for j in range(self.arch.depths[i]))
            layers += [(f"stages.{i}.downsample.", first), *((name,) for name in others)]
        return layers

    @classmethod
    def _settings_for(cls, state: Mapping[str, Tensor]) -> dict[str, Any]:
        blocks = collections.Counter(key.split(".")[1] for key in state if key.endswith(".mlp.fc1.weight"))
        shapes = [state[f"stages.{i}.blocks.0.mlp.fc1.weight"].shape for i in range(len(blocks))]
        in_channels = state["stem.proj.weight"].shape[1]
        arch = {
            "depths": tuple(blocks[str(i)] for i in range(len(blocks))),
            "channels": tuple(channels for _, channels in shapes),
            "mlp_ratios": tuple(hidden / channels for hidden, channels in shapes),
            "swin_style": not any(".gate." in key for key in state),
        }
        return {"arch": arch, "in_channels": in_channels, "out_indices": (-1,)}

    def adapt_weights(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Fit the stem to ``in_channels``, and leave out what is not built. See ``checkpoints.fit``."""
        ours = "stem.proj.weight" in state and not any(".gate." in key for key in state)
        if self.arch.swin_style and not ours:
            raise InputError(
                "CycleMLP-T, -S and -B are reconstructions, since their code was never released, so they "
                "load only files of these sizes trained with this package, not the authors' published ones."
            )
        self._check_offsets(state, "")
        state = self._without_unbuilt(state, "stages")
        fit_convolution(state, "stem.proj.weight", self.stem.proj.in_channels)
        return state

    def _check_offsets(self, state: Mapping[str, Tensor], prefix: str) -> list[Tensor]:
        """Return the offsets in ``state`` if they differ from the model's and may replace them."""
        pairs = [
            (own.cpu(), state[prefix + name].cpu())
            for name, own in self.named_buffers()
            if name.endswith(".offsets") and prefix + name in state and state[prefix + name].shape == own.shape
        ]
        if all(torch.equal(own, given) for own, given in pairs):
            return []
        own_tables, given_tables = zip(*pairs, strict=True)
        if not self._adopts_offsets:
            raise InputError(
                f"the weights were trained with other offsets ({_describe(given_tables)}) than the model asks for "
                f"({_describe(own_tables)}, or other branches, dilation or seed). With stepsize=None and the "
                "default mixer, a model takes the checkpoint's own."
            )
        return list(given_tables)

    def _load_from_state_dict(self, state_dict: Mapping[str, Tensor], prefix: str, *args: Any) -> None:
        # Here, so that the rule holds whichever loader is used.
        if not self.stem.proj.weight.is_meta and (adopted := self._check_offsets(state_dict, prefix)):
            print_log(f"CycleMLP takes the checkpoint's own offsets: {_describe(adopted)}", "current")
        super()._load_from_state_dict(state_dict, prefix, *args)
