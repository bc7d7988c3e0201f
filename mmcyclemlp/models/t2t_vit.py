"""T2T-ViT (Yuan et al., ICCV 2021), its transfers of CNN structures, and the plain ViTs that it compares with."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.logging import print_log
from torch import Tensor, nn

from .. import ops
from ..errors import InputError
from ..registry import register_model
from .backbone import Backbone, choose_arch, choose_outputs
from .layers.input_channels import RGB, fit_convolution, fit_filters, spread
from .layers.mlp import MLP
from .layers.tokenizers import TOKEN_CHANNELS, ConvTokenizer, PerformerLayer, SoftSplit, TokenLayer, TokensToToken
from .layers.transformer import Attention, GhostMLP, TransformerBlock, Transition


@dataclass(frozen=True)
class Arch:
    """One variant. With ``growth``, ``depth`` lists dense stages, and each block adds that many channels."""

    channels: int
    depth: int | Sequence[int]
    heads: int
    mlp_ratio: float = 3
    se: bool = False
    ghost: bool = False
    growth: int = 0
    tokenizer: str = "performer"


_T2T_14, _VIT_S16 = Arch(384, 14, 6), Arch(768, 8, 8, tokenizer="patch")
ARCHS = {
    "7": Arch(256, 7, 4, 2),
    "10": Arch(256, 10, 4, 2),
    "12": Arch(256, 12, 4, 2),
    "14": _T2T_14,
    "19": Arch(448, 19, 7),
    "24": Arch(512, 24, 8),
    "wide": Arch(768, 4, 12),
    "resnext": replace(_T2T_14, heads=32),
    "se": replace(_T2T_14, se=True),
    "ghost": replace(_T2T_14, depth=16, ghost=True),
    "dense": Arch(128, (3, 6, 6, 4), 8, 2, growth=64),
    "vit-s16": _VIT_S16,
    "vit-deep-narrow": replace(_VIT_S16, channels=384, depth=16, heads=6),
    "vit-shallow-wide": replace(_VIT_S16, channels=1024, depth=4, heads=16, mlp_ratio=3.5),
    "vit-resnext": replace(_VIT_S16, heads=32),
    "vit-se": replace(_VIT_S16, se=True),
    "vit-ghost": replace(_VIT_S16, ghost=True),
    "vit-dense": replace(_VIT_S16, channels=128, depth=(4, 6, 6, 4), mlp_ratio=4, growth=64),
}
_TOKENIZERS: dict[str, Any] = {
    "performer": functools.partial(TokensToToken, PerformerLayer),
    "transformer": functools.partial(TokensToToken, TokenLayer),
    "conv": ConvTokenizer,
    "patch": ConvTokenizer,
}
_PAPER_STRIDES = (4, 2, 2)


def _sinusoids(positions: int, channels: int) -> Tensor:
    index = torch.arange(channels, dtype=torch.float64)
    angles = torch.arange(positions, dtype=torch.float64)[:, None] / 10000 ** (2 * (index // 2) / channels)
    return torch.where(index % 2 == 0, angles.sin(), angles.cos()).float()[None]


def _resized(table: Tensor, grid: Sequence[int]) -> Tensor:
    """A (1, 1 + side**2, C) position table for another grid. The class token's row stays."""
    side = round((table.shape[1] - 1) ** 0.5)
    square = table[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    patches = F.interpolate(square, size=tuple(grid), mode="bicubic", align_corners=False)
    return torch.cat([table[:, :1], patches.flatten(2).mT], 1)


def _encoder(arch: Arch, drop_path_rate: float) -> Iterator[tuple[nn.Module, int]]:
    """Each block, and the width of its output."""
    channels = arch.channels
    for stage, depth in enumerate([arch.depth] if isinstance(arch.depth, int) else arch.depth):
        if stage:
            yield Transition(channels), (channels := channels // 2)
        for i in range(depth):
            if channels % arch.heads:
                raise InputError(f"A width of {channels} cannot be divided among {arch.heads} heads")
            # The authors' dense model indexes a twelve-step ramp by stage.
            rate = drop_path_rate * (stage / 11 if arch.growth else i / max(1, depth - 1))
            mlp = GhostMLP(channels) if arch.ghost else MLP(channels, int(channels * arch.mlp_ratio), channels)
            block = TransformerBlock(
                channels, Attention(channels, arch.heads, arch.se, arch.ghost), mlp, rate, arch.growth
            )
            yield block, (channels := channels + arch.growth)


def _block_shapes(state: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {key: value.shape for key, value in state.items() if key.startswith("blocks.")}


def _has_blocks(arch: Arch, state: Mapping[str, Tensor]) -> bool:
    with torch.device("meta"):
        blocks = nn.ModuleList(block for block, _ in _encoder(arch, 0.0))
    return _block_shapes(blocks.state_dict(prefix="blocks.")) == _block_shapes(state)


@register_model
class T2TViT(Backbone):
    """The T2T-ViT backbone, for images of any size. It returns one tensor for each of ``out_indices``.

    Args:
        arch: A name from ``ARCHS``, such as ``"14"``, or a dict with the fields of ``Arch``.
        tokenizer: ``performer``, ``transformer``, ``conv`` or ``patch``. By default, the arch's.
        kernels: The side of each soft split's patches: (7, 3, 3), or (16,) for ``patch``.
        strides: Their strides: (4, 2, 2), or (16,) for ``patch``.
        img_size: The side that the position table is made for. It is resized for other inputs.
        out_type: ``cls_token`` for (N, C) vectors, or ``featmap`` for (N, C, H, W) maps.
        out_indices: The blocks to return. Later ones are not built.
        drop_path_rate: Stochastic depth at the last block.
        frozen_stages: -1 freezes nothing, 0 the tokenizer and the tables, and k the first k blocks too.
        with_cp: Recompute each block in the backward pass, to save memory.
        in_channels: Channels of the image. RGB weights are fitted to any other number.
        init_cfg: ``dict(type='Pretrained', checkpoint=PATH_OR_URL)``, for our files and the authors'.
    """

    family, archs = "t2t_vit", ARCHS
    pos_embed: Tensor
    heads_and_strides: Tensor

    def __init__(
        self,
        arch: str | Mapping[str, Any] = "14",
        tokenizer: str | None = None,
        kernels: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        img_size: int = 224,
        out_type: str = "cls_token",
        out_indices: int | Sequence[int] = (-1,),
        drop_path_rate: float = 0.0,
        frozen_stages: int = -1,
        with_cp: bool = False,
        in_channels: int = 3,
        init_cfg: dict | list[dict] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.arch: Arch = choose_arch(arch, ARCHS, Arch)
        tokenizer = tokenizer or self.arch.tokenizer
        if tokenizer not in _TOKENIZERS or out_type not in ("cls_token", "featmap"):
            raise InputError(
                f"tokenizer is one of {', '.join(_TOKENIZERS)}, and out_type cls_token or featmap; got "
                f"{tokenizer!r} and {out_type!r}"
            )
        kernels = kernels or ((16,) if tokenizer == "patch" else (7, 3, 3))
        strides = strides or (kernels if tokenizer == "patch" else _PAPER_STRIDES)
        if len(kernels) != len(strides):
            raise InputError(f"kernels {kernels} and strides {strides} differ in length")
        splits = [SoftSplit(kernel, stride) for kernel, stride in zip(kernels, strides, strict=True)]
        self.side = functools.reduce(lambda side, split: split.output_side(side), splits, img_size)
        self.out_type, self.with_cp, self.in_channels = out_type, with_cp, in_channels

        channels, positions = self.arch.channels, 1 + self.side**2
        self.tokenizer = _TOKENIZERS[tokenizer](in_channels, channels, splits)
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, channels), requires_grad=frozen_stages < 0)
        if tokenizer == "patch":
            self.pos_embed = nn.Parameter(0.02 * torch.randn(1, positions, channels), requires_grad=frozen_stages < 0)
        else:
            self.register_buffer("pos_embed", _sinusoids(positions, channels))
        # No weight's shape shows these, and weights are useless with others than they were trained with.
        self.register_buffer("heads_and_strides", torch.tensor([self.arch.heads, *strides]))

        blocks, widths = zip(*_encoder(self.arch, drop_path_rate), strict=True)
        self.depth = len(blocks)
        self.out_indices = choose_outputs(out_indices, self.depth)
        self.out_channels = [widths[i] for i in self.out_indices]
        self.blocks = nn.ModuleList(blocks[: max(self.out_indices) + 1])
        self.out_norms = nn.ModuleDict({str(i): nn.LayerNorm(widths[i]) for i in self.out_indices})
        self._reset_linear_layers()
        self._freeze(frozen_stages, "tokenizer", "blocks")

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        patches = self.tokenizer(x)
        grid = patches.shape[1:3]
        # An export must serve other sizes too, and resizing to the table's own size changes nothing.
        fits = not torch.compiler.is_exporting() and grid == (self.side, self.side)
        table = self.pos_embed if fits else _resized(self.pos_embed, grid)
        tokens = torch.cat([self.cls_token.expand(x.shape[0], -1, -1), patches.flatten(1, 2)], 1) + table
        outputs = {}
        for i, block in enumerate(self.blocks):
            tokens = ops.checkpointed(block, tokens) if self.with_cp else block(tokens)
            if i in self.out_indices:
                wanted = tokens[:, 0] if self.out_type == "cls_token" else tokens[:, 1:].unflatten(1, grid)
                outputs[i] = self._output(i, wanted)
        return tuple(outputs[i] for i in self.out_indices)

    def _layers(self) -> list[tuple[str, ...]]:
        return [("tokenizer.", "cls_token", "pos_embed"), *((f"blocks.{i}.",) for i in range(len(self.blocks)))]

    @classmethod
    def _settings_for(cls, state: Mapping[str, Tensor]) -> dict[str, Any]:
        # The authors' files do not record their heads. The first row that fits is the one that they published.
        heads, *strides = state["heads_and_strides"].tolist() if "heads_and_strides" in state else (0, *_PAPER_STRIDES)
        side = math.isqrt(state["pos_embed"].shape[1] - 1)
        settings: dict[str, Any] = {"strides": strides, "img_size": side * math.prod(strides)}
        if "tokenizer.layers.0.embed.norm.weight" in state:
            settings["tokenizer"] = "performer" if "tokenizer.layers.0.features" in state else "transformer"
        else:
            settings["tokenizer"] = "conv" if "tokenizer.layers.0.weight" in state else "patch"
        for name, arch in ARCHS.items():
            if arch.channels == state["cls_token"].shape[2] and heads in (0, arch.heads) and _has_blocks(arch, state):
                return settings | {"arch": name}
        return settings

    def _fit_first_layer(self, state: dict[str, Tensor]) -> None:
        first = next(iter(self.tokenizer.layers), None)
        if not isinstance(first, TokenLayer):
            name = "proj" if first is None else "layers.0"
            fit_convolution(state, f"tokenizer.{name}.weight", self.in_channels)
            return
        linear, norm = "tokenizer.layers.0.embed.linear.weight", "tokenizer.layers.0.embed.norm"
        if (
            self.in_channels == RGB
            or linear not in state
            or state[linear].shape[1] != RGB * first.embed.split.kernel**2
        ):
            return
        state[linear] = fit_filters(state[linear].unflatten(1, (RGB, -1)), self.in_channels).flatten(1)
        if not isinstance(first, PerformerLayer):  # Its attention's scale follows the input's width: undo that.
            state[linear][:TOKEN_CHANNELS] *= (self.in_channels / RGB) ** 0.5
        for key in state.keys() & {f"{norm}.weight", f"{norm}.bias"}:
            state[key] = spread(state[key].view(1, RGB, -1), self.in_channels).flatten()

    def adapt_weights(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Fit the first layer and the position table, and leave out what is not built. See ``checkpoints.fit``."""
        state = self._without_unbuilt(state, "blocks")
        self._fit_first_layer(state)
        own = self.heads_and_strides.tolist()
        given = state.setdefault(
            "heads_and_strides", torch.tensor([own[0], *_PAPER_STRIDES])
        ).tolist()  # The authors' files.
        if given != own:
            raise InputError(
                f"the weights were trained with {given[0]} heads and strides {given[1:]}, not {own[0]} and {own[1:]}."
            )
        rows = state["pos_embed"].shape[1] if "pos_embed" in state else self.pos_embed.shape[1]
        if rows != self.pos_embed.shape[1] and round((rows - 1) ** 0.5) ** 2 == rows - 1:
            print_log(f"Resizing the position table from {rows} rows to {self.pos_embed.shape[1]}", "current")
            state["pos_embed"] = _resized(state["pos_embed"], (self.side, self.side))
        return state
