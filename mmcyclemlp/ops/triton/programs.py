"""The Triton kernels. Each program works on a (BLOCK_P pixels, BLOCK_C channels) tile.

Only channel counts are compile-time constants, so a new image size compiles nothing. Indices are
64-bit and arithmetic is in WIDE (float32 or float64). Sums over pixels are written for each program
and added up by the launcher: there are no atomics, so results are deterministic.
"""

import triton
import triton.language as tl
from triton.language import constexpr

_jit = triton.jit(do_not_specialize=["pixels", "height", "width", "start", "tiles"])


@triton.jit
def _tile(block, pixels, C: constexpr, BLOCK_P: constexpr, BLOCK_C: constexpr):
    """A column of pixel numbers, a row of channels, and which of their pairs exist."""
    pixel = (block.to(tl.int64) * BLOCK_P + tl.arange(0, BLOCK_P))[:, None]
    channel = (tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C))[None, :]
    return pixel, channel, (pixel < pixels) & (channel < C)


@triton.jit
def _neighbour(offsets, pixel, channel, height, width, sign: constexpr, C: constexpr):
    """The pixel at each channel's offset (or its opposite), and whether that is on the map."""
    dy = sign * tl.load(offsets + 2 * channel, channel < C, other=0)
    dx = sign * tl.load(offsets + 2 * channel + 1, channel < C, other=0)
    y, x = pixel // width % height + dy, pixel % width + dx
    return pixel + dy * width + dx, (y >= 0) & (y < height) & (x >= 0) & (x < width)


@_jit
def spread(
    x,
    offsets,
    out,
    pixels,
    height,
    width,
    start,
    B: constexpr,
    C: constexpr,
    WIDE: constexpr,
    BLOCK_P: constexpr,
    BLOCK_C: constexpr,
):
    pixel, channel, exists = _tile(tl.program_id(0), pixels, C, BLOCK_P, BLOCK_C)
    for b in tl.static_range(B):
        source, inside = _neighbour(offsets + 2 * b * C, start + pixel, channel, height, width, 1, C)
        tl.store(
            out + (pixel * B + b) * C + channel, tl.load(x + source * C + channel, exists & inside, other=0), exists
        )


@_jit
def collect(
    spread,
    offsets,
    out,
    pixels,
    height,
    width,
    B: constexpr,
    C: constexpr,
    WIDE: constexpr,
    BLOCK_P: constexpr,
    BLOCK_C: constexpr,
):
    pixel, channel, exists = _tile(tl.program_id(0), pixels, C, BLOCK_P, BLOCK_C)
    total = tl.zeros((BLOCK_P, BLOCK_C), WIDE)
    for b in tl.static_range(B):
        reader, inside = _neighbour(offsets + 2 * b * C, pixel, channel, height, width, -1, C)
        total += tl.load(spread + (reader * B + b) * C + channel, exists & inside, other=0).to(WIDE)
    tl.store(out + pixel * C + channel, total, exists)


@triton.jit
def _store_sum(sums, slot, count: constexpr, values, channel, C: constexpr):
    """Write a tile's sum over its pixels to ``sums[program, slot]`` of (programs, count, C)."""
    row = tl.program_id(0).to(tl.int64) * count + slot
    tl.store(sums + row * C + channel, tl.sum(values, 0)[None, :], channel < C)


@_jit
def shifted_sums(
    x,
    offsets,
    sums,
    pixels,
    tiles,
    height,
    width,
    B: constexpr,
    C: constexpr,
    WIDE: constexpr,
    BLOCK_P: constexpr,
    BLOCK_C: constexpr,
):
    """Each program's tile stays within one image, of ``pixels`` pixels."""
    pixel, channel, exists = _tile(tl.program_id(0) % tiles, pixels, C, BLOCK_P, BLOCK_C)
    pixel += (tl.program_id(0) // tiles).to(tl.int64) * pixels
    values = tl.load(x + pixel * C + channel, exists, other=0).to(WIDE)
    for b in tl.static_range(B):
        _, is_read = _neighbour(offsets + 2 * b * C, pixel, channel, height, width, -1, C)
        _store_sum(sums, b, B, tl.where(is_read, values, 0), channel, C)


@triton.jit
def _standardised(values, exists, eps, C: constexpr):
    centred = tl.where(exists, values - tl.sum(values, 1)[:, None] / C, 0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred, 1)[:, None] / C + eps)
    return centred * scale, scale


@_jit
def norm(x, weight, bias, out, eps, pixels, C: constexpr, WIDE: constexpr, BLOCK_P: constexpr, BLOCK_C: constexpr):
    pixel, channel, exists = _tile(tl.program_id(0), pixels, C, BLOCK_P, BLOCK_C)
    unit, _ = _standardised(tl.load(x + pixel * C + channel, exists, other=0).to(WIDE), exists, eps, C)
    result = unit * tl.load(weight + channel, channel < C) + tl.load(bias + channel, channel < C)
    tl.store(out + pixel * C + channel, result, exists)


@_jit
def norm_backward(
    grad, x, weight, out, sums, eps, pixels, C: constexpr, WIDE: constexpr, BLOCK_P: constexpr, BLOCK_C: constexpr
):
    pixel, channel, exists = _tile(tl.program_id(0), pixels, C, BLOCK_P, BLOCK_C)
    at = pixel * C + channel
    unit, scale = _standardised(tl.load(x + at, exists, other=0).to(WIDE), exists, eps, C)
    upstream = tl.load(grad + at, exists, other=0).to(WIDE)
    scaled = upstream * tl.load(weight + channel, channel < C, other=0)
    level, slope = tl.sum(scaled, 1)[:, None] / C, tl.sum(scaled * unit, 1)[:, None] / C
    tl.store(out + at, (scaled - level - unit * slope) * scale, exists)
    _store_sum(sums, 0, 2, tl.where(exists, upstream * unit, 0), channel, C)
    _store_sum(sums, 1, 2, upstream, channel, C)


@triton.jit
def _biased(hidden, bias, at, channel, exists, C: constexpr, WIDE: constexpr):
    """The GELU's argument, and the normal distribution function there."""
    z = tl.load(hidden + at, exists, other=0).to(WIDE) + tl.load(bias + channel, channel < C, other=0).to(WIDE)
    return z, 0.5 + 0.5 * tl.erf(z * 0.7071067811865476)


@_jit
def gelu(hidden, bias, out, pixels, C: constexpr, WIDE: constexpr, BLOCK_P: constexpr, BLOCK_C: constexpr):
    pixel, channel, exists = _tile(tl.program_id(0), pixels, C, BLOCK_P, BLOCK_C)
    z, below = _biased(hidden, bias, pixel * C + channel, channel, exists, C, WIDE)
    tl.store(out + pixel * C + channel, z * below, exists)


@_jit
def gelu_backward(
    grad, hidden, bias, out, sums, pixels, C: constexpr, WIDE: constexpr, BLOCK_P: constexpr, BLOCK_C: constexpr
):
    pixel, channel, exists = _tile(tl.program_id(0), pixels, C, BLOCK_P, BLOCK_C)
    at = pixel * C + channel
    z, below = _biased(hidden, bias, at, channel, exists, C, WIDE)
    result = tl.load(grad + at, exists, other=0).to(WIDE) * (below + z * 0.3989422804014327 * tl.exp(-0.5 * z * z))
    tl.store(out + at, z * below, exists)
    tl.store(grad + at, result, exists)
    _store_sum(sums, 0, 1, result, channel, C)
