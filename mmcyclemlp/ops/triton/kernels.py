"""The Triton kernels behind the interface of ``composed.kernels.Kernels``. Products are left to cuBLAS."""

import sys
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..composed.kernels import multiply_in_torch, wide_dtype
from . import programs

BATCHES_PRODUCTS = True
_TILE_VALUES, _TILE_CHANNELS = 4096, 64


class _Tiling:
    """How to cover ``x`` with tiles: of whole rows for a norm, and within images for sums over each."""

    def __init__(self, x: Tensor, *, whole_rows: bool = False, by_image: bool = False) -> None:
        self.x, self.channels = x, x.shape[-1]
        self.block_c = triton.next_power_of_2(self.channels if whole_rows else min(self.channels, _TILE_CHANNELS))
        self.block_p = max(1, _TILE_VALUES // self.block_c)
        self.images = len(x) if by_image else 1
        self.pixels = x.shape[by_image:-1].numel()
        self.tiles = triton.cdiv(self.pixels, self.block_p)

    def sums(self, count: int) -> Tensor:
        return self.x.new_empty(self.images, self.tiles, count, self.channels, dtype=wide_dtype(self.x))

    def launch(self, kernel: Any, *args: Any, **constants: int) -> None:
        if not all(arg.is_contiguous() and arg.device == self.x.device for arg in args if isinstance(arg, Tensor)):
            raise ValueError(f"The Triton kernels take contiguous tensors that are all on {self.x.device}")
        if self.images * self.tiles:
            grid = (self.images * self.tiles, triton.cdiv(self.channels, self.block_c))
            wide = tl.float64 if self.x.dtype == torch.float64 else tl.float32
            with torch.cuda.device_of(self.x):
                kernel[grid](*args, **constants, C=self.channels, WIDE=wide, BLOCK_P=self.block_p, BLOCK_C=self.block_c)


def tile_rows(width: int) -> int:
    return sys.maxsize


multiply = multiply_in_torch


def scratch(slot: int, like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape)


def transposed_product(left: Tensor, right: Tensor, out: Tensor, *, add: bool = False) -> None:
    multiply(left.mT, right, out, add=add)


def try_linear(*_: Any) -> bool:
    return False


class _AllTaps:
    """All B * C taps. Merging equal ones would need the offsets on the host."""

    def __init__(self, offsets: Tensor) -> None:
        self._offsets = offsets.contiguous()
        self.count = offsets.shape[0] * offsets.shape[1]

    def spread(self, x: Tensor, start: int, out: Tensor) -> None:
        tiling = _Tiling(x.flatten(0, 2)[: len(out)])
        tiling.launch(programs.spread, x, self._offsets, out, len(out), *x.shape[1:3], start, B=len(self._offsets))

    def collect(self, matrix: Tensor, out: Tensor) -> None:
        tiling = _Tiling(out)
        tiling.launch(
            programs.collect, matrix, self._offsets, out, tiling.pixels, *out.shape[1:3], B=len(self._offsets)
        )

    def merge(self, weight: Tensor) -> Tensor:
        return weight

    def unmerge(self, grad: Tensor) -> Tensor:
        return grad


taps = _AllTaps


def shifted_sums(x: Tensor, offsets: Tensor) -> Tensor:
    tiling = _Tiling(x, by_image=True)
    sums = tiling.sums(len(offsets))
    tiling.launch(
        programs.shifted_sums, x, offsets.contiguous(), sums, tiling.pixels, tiling.tiles, *x.shape[1:3], B=len(offsets)
    )
    return sums.sum(1)


def norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float, out: Tensor) -> None:
    tiling = _Tiling(x, whole_rows=True)
    tiling.launch(programs.norm, x, weight, bias, out, eps, tiling.pixels)


def norm_backward(grad: Tensor, x: Tensor, weight: Tensor, eps: float, out: Tensor) -> Tensor:
    tiling = _Tiling(x, whole_rows=True)
    sums = tiling.sums(2)
    tiling.launch(programs.norm_backward, grad, x, weight, out, sums, eps, len(x))
    return sums[0].sum(0)


def gelu(hidden: Tensor, bias: Tensor, out: Tensor) -> None:
    _Tiling(hidden).launch(programs.gelu, hidden, bias, out, len(hidden))


def gelu_backward(grad: Tensor, hidden: Tensor, bias: Tensor, out: Tensor) -> Tensor:
    tiling = _Tiling(hidden)
    sums = tiling.sums(1)
    tiling.launch(programs.gelu_backward, grad, hidden, bias, out, sums, len(hidden))
    return sums.sum((0, 1, 2))
