"""The specification of every op, in plain PyTorch. Maps are (N, H, W, C)."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

Layer = tuple[Tensor, Tensor | None]  # A weight and a bias.


def shift(x: Tensor, offsets: Tensor) -> Tensor:
    """``out[n, y, x, c] = in[n, y + dy, x + dx, c]`` with ``(dy, dx) = offsets[c]``; 0 outside the map."""
    for axis in (1, 2):
        size = x.shape[axis]
        source = torch.arange(size, device=x.device)[:, None] + offsets[:, axis - 1]
        source = source[:, None] if axis == 1 else source
        inside = (source >= 0) & (source < size)
        x = torch.where(inside, x.gather(axis, (source * inside).expand_as(x)), 0)
    return x


def shifted_means(x: Tensor, offsets: Tensor) -> Tensor:
    """The (N, B, C) spatial means of ``x`` shifted by each of the (B, C, 2) ``offsets``."""
    return torch.stack([shift(x, table).mean((1, 2)) for table in offsets], 1)


def shift_linear(
    x: Tensor, offsets: Tensor | None, weight: Tensor, bias: Tensor | None, residual: Tensor | None
) -> Tensor:
    """A linear map of the B shifted copies of ``x``, or of ``x`` itself without ``offsets``.

    ``weight`` is (G, O, B * C) and ``bias`` (G, O), where G is 1, or N for a matrix per image.
    """
    if offsets is not None:
        x = torch.cat([shift(x, table) for table in offsets], -1)
    if weight.shape[0] == 1:
        out = F.linear(x, weight[0], None if bias is None else bias[0])
    else:
        out = x @ weight.mT[:, None]
        out = out if bias is None else out + bias[:, None, None].to(out.dtype)
    return out if residual is None else residual + out


def gated_sum(branches: Sequence[Tensor], gates: Tensor) -> Tensor:
    """The sum of B maps, each weighted per image and channel by its part of the (N, B, C) ``gates``."""
    terms = [branch * gate for branch, gate in zip(branches, gates[:, :, None, None].unbind(1), strict=True)]
    return sum(terms[1:], terms[0])


def strided_conv(conv: Callable[[Tensor], Tensor], x: Tensor, weight: Tensor, stride: int, dilation: int = 1) -> Tensor:
    """``conv(x)``, outside the CPU's autocast if the output may be one column wide.

    There, oneDNN's strided bfloat16 convolution gives ``weight`` a gradient of stray memory.
    """
    lowered = torch.is_autocast_enabled("cpu") and x.is_cpu and x.dtype != torch.float64
    if not (lowered and stride > 1 and x.shape[-1] < dilation * weight.shape[3] + stride):
        return conv(x)
    with torch.autocast("cpu", enabled=False):
        out = conv(x.to(weight.dtype))
    return out.to(torch.get_autocast_dtype("cpu"))


def patch_conv(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    """A convolution with (O, C, height, width) filters."""
    x = x.contiguous().permute(0, 3, 1, 2)
    out = strided_conv(lambda x: F.conv2d(x, weight, bias, stride, padding), x, weight, stride)
    return out.permute(0, 2, 3, 1).contiguous()


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None, eps: float) -> Tensor:
    """LayerNorm over the last axis."""
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def norm_mlp(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor,
    weight1: Tensor,
    bias1: Tensor,
    weight2: Tensor,
    bias2: Tensor,
    eps: float,
    add_input: bool,
) -> Tensor:
    """LayerNorm, Linear, GELU and Linear over the last axis, plus ``x`` if ``add_input``."""
    hidden = F.linear(layer_norm(x, norm_weight, norm_bias, eps).to(weight1.dtype), weight1, bias1)
    out = F.linear(F.gelu(hidden), weight2, bias2)
    return x + out if add_input else out


def branch_softmax(logits: Tensor, branches: int) -> Tensor:
    """(N, B, C) gates that sum to 1 over the branches, from (N, C * B) logits."""
    return logits.unflatten(1, (-1, branches)).mT.softmax(1)


def mixer_gates(means: Tensor, layers: Sequence[Layer]) -> Tensor:
    """(N, B, C) gates from the ``shifted_means`` of a mixer's input, its B branches and two more layers."""
    *branches, squeeze, expand = layers
    pooled = torch.stack([F.linear(mean, *branch) for mean, branch in zip(means.unbind(1), branches, strict=True)])
    return branch_softmax(F.linear(F.gelu(F.linear(pooled.sum(0), *squeeze)), *expand), len(branches))


def norm_mixer(x: Tensor, offsets: Tensor, layers: Sequence[Layer], eps: float, add_input: bool) -> Tensor:
    """LayerNorm and a CycleMixer, plus ``x`` if ``add_input``.

    ``layers`` are the norm, the projection, a branch for each of the (B, C, 2) ``offsets``, and the gates' two, if any.
    """
    norm, projection, *rest = layers
    normed = layer_norm(x, *norm, eps)
    branches = [F.linear(shift(normed, table), *branch) for table, branch in zip(offsets, rest, strict=False)]
    if len(rest) > len(branches):
        mixed = gated_sum(branches, mixer_gates(shifted_means(normed, offsets), rest))
    else:
        mixed = sum(branches[1:], branches[0])
    out = F.linear(mixed, *projection)
    return x + out if add_input else out
