"""T2T-ViT's tokenizers. Each turns an (N, C, H, W) image into an (N, H', W', D) map of tokens."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from .drop_path import DropPath
from .mlp import MLP

TOKEN_CHANNELS = 64


@dataclass(frozen=True)
class SoftSplit:
    """Overlapping square patches, padded so that a side shrinks by ``stride``."""

    kernel: int
    stride: int

    @property
    def padding(self) -> int:
        return max(0, self.kernel - self.stride + 1) // 2

    def output_side(self, side: int) -> int:
        return (side + 2 * self.padding - self.kernel) // self.stride + 1

    def unfold(self, x: Tensor) -> Tensor:
        """(N, H', W', C * kernel**2) patches of an (N, C, H, W) map."""
        patches = F.unfold(x, self.kernel, padding=self.padding, stride=self.stride)
        return patches.mT.unflatten(1, [self.output_side(side) for side in x.shape[2:]])

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """``F.linear(unfold(x), weight, bias)``, without the patches."""
        filters = weight.unflatten(1, (-1, self.kernel, self.kernel))
        x = x.contiguous(memory_format=torch.channels_last)
        out = ops.guarded_conv(lambda x: F.conv2d(x, filters, bias, self.stride, self.padding), x, filters, self.stride)
        return out.permute(0, 2, 3, 1)

    def variances(self, x: Tensor) -> Tensor:
        """(N, H', W', 1): the variance within each patch."""
        mean = x.mean(1, keepdim=True)
        within = (x - mean).square().mean(1, keepdim=True)
        # Mean square less squared mean cancels on flat patches, so it is done in float64. The maps are tiny.
        mean, within = mean.double(), within.double()
        pooled = F.avg_pool2d(torch.cat([within + mean.square(), mean], 1), self.kernel, self.stride, self.padding)
        return (pooled[:, 0] - pooled[:, 1].square()).clamp_min(0).to(x.dtype)[..., None]


class PatchNormLinear(nn.Module):
    """LayerNorm, then Linear, on each patch of a soft split."""

    def __init__(self, in_channels: int, split: SoftSplit, out_channels: int, bias: bool) -> None:
        super().__init__()
        self.split = split
        self.norm = nn.LayerNorm(in_channels * split.kernel**2)
        self.linear = nn.Linear(in_channels * split.kernel**2, out_channels, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        # The convolution subtracts a patch's mean only inside its sums, which needs true float32. GPUs
        # convolve in TensorFloat-32 by default.
        if not x.is_cpu or ops.route(x, norm=self.norm, linear=self.linear).is_as_written:
            return self.linear(self.norm(self.split.unfold(x)))
        with torch.autocast("cpu", enabled=False):
            x = x.to(ops.wide_dtype(x)).contiguous(memory_format=torch.channels_last)
            weight = (self.linear.weight * self.norm.weight).to(x.dtype)
            centred = self.split.convolve(x, weight - weight.mean(1, keepdim=True))
            out = torch.addcmul(self.linear(self.norm.bias), centred, (self.split.variances(x) + self.norm.eps).rsqrt())
        return out.to(self.linear.weight.dtype)


class TokenLayer(nn.Module):
    """A soft split, one-head softmax attention and an MLP. The skip carries v, since the widths differ."""

    def __init__(self, in_channels: int, split: SoftSplit, qkv_bias: bool = False) -> None:
        super().__init__()
        self.embed = PatchNormLinear(in_channels, split, 3 * TOKEN_CHANNELS, qkv_bias)
        self.scale = (in_channels * split.kernel**2) ** -0.5  # The authors use the input's width, not the head's.
        self.proj = nn.Linear(TOKEN_CHANNELS, TOKEN_CHANNELS)
        self.norm2 = nn.LayerNorm(TOKEN_CHANNELS)
        self.mlp = MLP(TOKEN_CHANNELS, TOKEN_CHANNELS, TOKEN_CHANNELS)
        self.drop: nn.Module = DropPath(0.0)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, /) -> Tensor:
        return F.scaled_dot_product_attention(q[:, None], k[:, None], v[:, None], scale=self.scale)[:, 0]

    def forward(self, x: Tensor) -> Tensor:
        embedded = self.embed(x)
        first, second, values = embedded.flatten(1, 2).chunk(3, -1)
        tokens = values + self.drop(ops.linear(self.attend(first, second, values), self.proj))
        return (
            ops.norm_mlp(tokens, self.norm2, self.mlp, self.drop).unflatten(1, embedded.shape[1:3]).permute(0, 3, 1, 2)
        )


class PerformerLayer(TokenLayer):
    """A token layer whose attention has linear cost, through fixed positive random features."""

    features: Tensor

    def __init__(self, in_channels: int, split: SoftSplit) -> None:
        super().__init__(in_channels, split, qkv_bias=True)
        count = TOKEN_CHANNELS // 2
        self.register_buffer("features", nn.init.orthogonal_(torch.empty(count, TOKEN_CHANNELS)) * count**0.5)
        self.drop = nn.Dropout(0.1)

    def _lift(self, u: Tensor) -> Tensor:
        exponent = F.linear(u, self.features.to(u.dtype)) - u.square().sum(-1, keepdim=True) / 2
        return exponent.exp() / len(self.features) ** 0.5

    def attend(self, k: Tensor, q: Tensor, v: Tensor, /) -> Tensor:
        # In float16 the features and the guard both round to zero, which gives 0 / 0.
        with contextlib.nullcontext() if v.is_meta else torch.autocast(v.device.type, enabled=False):
            dtype = ops.wide_dtype(v)
            keys, queries = self._lift(k.to(dtype)), self._lift(q.to(dtype))
            total = (queries * keys.sum(1, keepdim=True)).sum(-1, keepdim=True)
            return (queries @ (keys.mT @ v.to(dtype)) / (total + 1e-8)).to(v.dtype)


class TokensToToken(nn.Module):
    """Token layers, each on a soft split of the last one's map, then a linear map of a last split."""

    def __init__(self, layer: type[TokenLayer], in_channels: int, channels: int, splits: Sequence[SoftSplit]) -> None:
        super().__init__()
        widths = [in_channels] + [TOKEN_CHANNELS] * (len(splits) - 1)
        self.layers = nn.Sequential(*(layer(width, split) for width, split in zip(widths, splits[:-1], strict=False)))
        self.split = splits[-1]
        self.proj = nn.Linear(widths[-1] * self.split.kernel**2, channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layers(x)
        if not ops.route(x, linear=self.proj).is_as_written:
            return self.split.convolve(x, self.proj.weight, self.proj.bias)
        return self.proj(self.split.unfold(x))


class ConvTokenizer(nn.Module):
    """A convolution for each split, with nothing between them. With one split, it is ViT's patch embedding."""

    def __init__(self, in_channels: int, channels: int, splits: Sequence[SoftSplit]) -> None:
        super().__init__()
        widths = [in_channels] + [TOKEN_CHANNELS] * (len(splits) - 1) + [channels]
        convs = [nn.Conv2d(widths[i], widths[i + 1], s.kernel, s.stride, s.padding) for i, s in enumerate(splits)]
        self.layers, self.proj = nn.Sequential(*convs[:-1]), convs[-1]

    def forward(self, x: Tensor) -> Tensor:
        return self.proj(self.layers(x)).permute(0, 2, 3, 1)
