"""The Triton kernels. Maps are contiguous (images, area, channels).

A program takes one block of channels through ``STEPS`` runs of ``ROWS`` pixels, all in one image. It moves its pointers
there in 64 bits, and then counts in 32. Only channel counts are compiled in, so a new image size compiles nothing.
Arithmetic is in ``WIDE``. Each program writes its own sums over pixels: no atomics, so results are deterministic.

An optional tensor may be ``None``. ``scales`` holds drop path's factor for each image.
"""

import triton
import triton.language as tl
from triton.language import constexpr

_kernel = triton.jit(do_not_specialize=["area", "tiles", "height", "width", "images"])


@triton.jit
def _locate(area, tiles, C: constexpr, BLOCK: constexpr, PIXELS: constexpr):
    """This program's image, its first pixel in the image and in the batch, and its (1, BLOCK) channels."""
    blocks: constexpr = (C + BLOCK - 1) // BLOCK
    tile = tl.program_id(0) // blocks
    image = tile // tiles
    first = (tile - image * tiles) * PIXELS
    channel = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    return image, first, image.to(tl.int64) * area + first, channel[None, :]


@triton.jit
def _store_sum(sums, slot: constexpr, SLOTS: constexpr, values, channel, C: constexpr, BLOCK: constexpr):
    """Write the sum over the pixels of ``values`` to ``sums``, which is (images, tiles, SLOTS, C)."""
    tile = (tl.program_id(0) // ((C + BLOCK - 1) // BLOCK)).to(tl.int64)
    tl.store(sums + (tile * SLOTS + slot) * C + channel, tl.sum(values, 0)[None, :], channel < C)


@triton.jit
def _scale(scales, image, WIDE: constexpr):
    scale = tl.full((), 1, WIDE)
    if scales is not None:
        scale = tl.load(scales + image).to(WIDE)
    return scale


@triton.jit
def _offset(offsets, index, exists, height, width):
    """The (dy, dx) at ``index``. Any step beyond the map is as good as one that just leaves it."""
    dy = tl.load(offsets + 2 * index, exists, other=0)
    dx = tl.load(offsets + 2 * index + 1, exists, other=0)
    dy = tl.minimum(tl.maximum(dy, -height), height)
    dx = tl.minimum(tl.maximum(dx, -width), width)
    return dy.to(tl.int32), dx.to(tl.int32)


@triton.jit
def _is_on_map(pixel, dy, dx, height, width):
    y = pixel // width
    x = pixel - y * width
    return (y + dy >= 0) & (y + dy < height) & (x + dx >= 0) & (x + dx < width)


@triton.jit
def _standardised(values, exists, eps, C: constexpr):
    centred = tl.where(exists, values - tl.sum(values, 1)[:, None] / C, 0)
    factor = 1 / tl.sqrt(tl.sum(centred * centred, 1)[:, None] / C + eps)
    return centred * factor, factor


@_kernel
def norm(x, weight, bias, normed, eps, area, tiles,
         C: constexpr, WIDE: constexpr, BLOCK: constexpr, ROWS: constexpr, STEPS: constexpr):
    """LayerNorm."""
    _, first, start, channel = _locate(area, tiles, C, BLOCK, ROWS)
    tl.static_assert(STEPS == 1)
    row = tl.arange(0, ROWS)[:, None]
    exists = (first + row < area) & (channel < C)
    at = row * C + channel
    unit, _factor = _standardised(tl.load(x + start * C + at, exists, other=0).to(WIDE), exists, eps, C)
    gain = tl.load(weight + channel, channel < C).to(WIDE)
    tl.store(normed + start * C + at, unit * gain + tl.load(bias + channel, channel < C).to(WIDE), exists)


@_kernel
def finish(product, x, bias, scales, out, area, tiles,
           C: constexpr, WIDE: constexpr, BLOCK: constexpr, ROWS: constexpr, STEPS: constexpr):
    """``x + product + scale * bias``, rounded once. In half precision, ``x + bias`` alone would lose a small bias."""
    image, first, start, channel = _locate(area, tiles, C, BLOCK, ROWS)
    tl.static_assert(STEPS == 1)
    row = tl.arange(0, ROWS)[:, None]
    exists = (first + row < area) & (channel < C)
    at = row * C + channel
    total = tl.load(product + start * C + at, exists).to(WIDE)
    if bias is not None:
        total += tl.load(bias + channel, channel < C).to(WIDE) * _scale(scales, image, WIDE)
    if x is not None:
        total += tl.load(x + start * C + at, exists).to(WIDE)
    tl.store(out + start * C + at, total, exists)


@_kernel
def spread(x, offsets, scales, out, means, height, width, area, tiles, INPUTS: constexpr, SPAN: constexpr,
           C: constexpr, WIDE: constexpr, BLOCK: constexpr, ROWS: constexpr, STEPS: constexpr):
    """Shifted copies of ``x``, side by side. Each takes ``SPAN`` of the C outputs: the inputs, a 1, and then zeros.

    ``means`` gets this program's part of the means of the unscaled copies.
    """
    image, first, start, output = _locate(area, tiles, C, BLOCK, ROWS * STEPS)
    source = output % SPAN
    is_input = (output < C) & (source < INPUTS)
    dy, dx = _offset(offsets, output // SPAN * INPUTS + source, is_input, height, width)
    reach = (dy * width + dx) * INPUTS + source
    scale = _scale(scales, image, WIDE)
    total = tl.zeros((ROWS, BLOCK), WIDE)
    for step in range(STEPS):
        row = step * ROWS + tl.arange(0, ROWS)[:, None]
        is_pixel = first + row < area
        is_read = is_pixel & is_input & _is_on_map(first + row, dy, dx, height, width)
        values = tl.load(x + start * INPUTS + (row * INPUTS + reach), is_read, other=0).to(WIDE)
        values = tl.where(is_pixel & (source == INPUTS), 1, values)
        tl.store(out + start * C + (row * C + output), values * scale, is_pixel & (output < C))
        total += values
    if means is not None:
        _store_sum(means, 0, 1, total / area, output, C, BLOCK)


@_kernel
def collect(grad, mean_grads, offsets, scales, out, height, width, area, tiles, COPIES: constexpr, SPAN: constexpr,
            C: constexpr, WIDE: constexpr, BLOCK: constexpr, ROWS: constexpr, STEPS: constexpr):
    """The gradient of ``spread``'s input, from those of its copies and of their means."""
    image, first, start, channel = _locate(area, tiles, C, BLOCK, ROWS * STEPS)
    tl.static_assert(STEPS == 1)
    row = tl.arange(0, ROWS)[:, None]
    exists = (first + row < area) & (channel < C)
    scale = _scale(scales, image, WIDE)
    total = tl.zeros((ROWS, BLOCK), WIDE)
    for copy in range(COPIES):
        dy, dx = _offset(offsets, copy * C + channel, channel < C, height, width)
        was_read = exists & _is_on_map(first + row, -dy, -dx, height, width)
        at = (row - dy * width - dx) * (COPIES * SPAN) + copy * SPAN + channel
        values = tl.load(grad + start * (COPIES * SPAN) + at, was_read, other=0).to(WIDE) * scale
        if mean_grads is not None:
            values += tl.load(mean_grads + (image * COPIES + copy) * SPAN + channel, channel < C).to(WIDE) / area
        total += tl.where(was_read, values, 0)
    tl.store(out + start * C + (row * C + channel), total, exists)


@_kernel
def norm_backward(grad, x, weight, bias, out_grad, scales, input_grad, normed, sums, eps, area, tiles,
                  ADD_INPUT: constexpr, C: constexpr, WIDE: constexpr, BLOCK: constexpr, ROWS: constexpr,
                  STEPS: constexpr):
    """``norm``'s gradients. ``sums`` gets those of its weight, its bias and ``finish``'s. It repeats ``normed``."""
    image, first, start, channel = _locate(area, tiles, C, BLOCK, ROWS * STEPS)
    gain = tl.load(weight + channel, channel < C, other=0).to(WIDE)
    gain_grad = tl.zeros((ROWS, BLOCK), WIDE)
    shift_grad = tl.zeros((ROWS, BLOCK), WIDE)
    constant_grad = tl.zeros((ROWS, BLOCK), WIDE)
    for step in range(STEPS):
        row = step * ROWS + tl.arange(0, ROWS)[:, None]
        exists = (first + row < area) & (channel < C)
        at = row * C + channel
        unit, factor = _standardised(tl.load(x + start * C + at, exists, other=0).to(WIDE), exists, eps, C)
        upstream = tl.load(grad + start * C + at, exists, other=0).to(WIDE)
        if normed is not None:
            tl.store(normed + start * C + at, unit * gain + tl.load(bias + channel, channel < C).to(WIDE), exists)
        gain_grad += tl.where(exists, upstream * unit, 0)
        shift_grad += upstream
        scaled = upstream * gain
        result = (scaled - tl.sum(scaled, 1)[:, None] / C - unit * (tl.sum(scaled * unit, 1)[:, None] / C)) * factor
        if out_grad is not None:
            direct = tl.load(out_grad + start * C + at, exists, other=0).to(WIDE)
            constant_grad += direct
            if ADD_INPUT:
                result += direct
        tl.store(input_grad + start * C + at, result, exists)
    _store_sum(sums, 0, 3, gain_grad, channel, C, BLOCK)
    _store_sum(sums, 1, 3, shift_grad, channel, C, BLOCK)
    _store_sum(sums, 2, 3, constant_grad * _scale(scales, image, WIDE), channel, C, BLOCK)


@_kernel
def gelu(hidden, bias, scales, out, grad, hidden_grad, sums, area, tiles,
         C: constexpr, WIDE: constexpr, BLOCK: constexpr, ROWS: constexpr, STEPS: constexpr):
    """``out = scale * gelu(hidden + bias)``. Given ``grad``, also that of ``hidden`` and, in ``sums``, of the bias."""
    image, first, start, channel = _locate(area, tiles, C, BLOCK, ROWS * STEPS)
    shift = tl.load(bias + channel, channel < C, other=0).to(WIDE)
    scale = _scale(scales, image, WIDE)
    bias_grad = tl.zeros((ROWS, BLOCK), WIDE)
    for step in range(STEPS):
        row = step * ROWS + tl.arange(0, ROWS)[:, None]
        exists = (first + row < area) & (channel < C)
        at = row * C + channel
        z = tl.load(hidden + start * C + at, exists, other=0).to(WIDE) + shift
        below = 0.5 + 0.5 * tl.erf(z * 0.7071067811865476)
        tl.store(out + start * C + at, z * below * scale, exists)
        if grad is not None:
            slope = below + z * 0.3989422804014327 * tl.exp(-0.5 * z * z)
            result = tl.load(grad + start * C + at, exists, other=0).to(WIDE) * slope * scale
            tl.store(hidden_grad + start * C + at, result, exists)
            bias_grad += result
    if grad is not None:
        _store_sum(sums, 0, 1, bias_grad, channel, C, BLOCK)


@_kernel
def gated_weights_backward(grad, weights, gates, weight_grad, gate_grads, images,
                           C: constexpr, COPIES: constexpr, SPAN: constexpr, WIDE: constexpr, BLOCK: constexpr):
    """For (C, images, COPIES, SPAN) products of (C, COPIES, SPAN) ``weights`` and (images, C, COPIES) ``gates``."""
    row = tl.program_id(0)
    at = tl.arange(0, BLOCK)
    values = tl.load(weights + row * SPAN + at, at < SPAN, other=0).to(WIDE)
    grad += ((row // COPIES).to(tl.int64) * images * COPIES + row % COPIES) * SPAN
    total = tl.zeros((BLOCK,), WIDE)
    for image in range(images):
        upstream = tl.load(grad + image * (COPIES * SPAN) + at, at < SPAN, other=0).to(WIDE)
        total += upstream * tl.load(gates + image * (C * COPIES) + row).to(WIDE)
        tl.store(gate_grads + image * (C * COPIES) + row, tl.sum(upstream * values))
    tl.store(weight_grad + row * SPAN + at, total, at < SPAN)


@_kernel
def focal_loss(logits, labels, weights, grad, out, alpha, gamma, area, tiles,
               C: constexpr, WIDE: constexpr, BLOCK: constexpr, ROWS: constexpr, STEPS: constexpr):
    """Sums of the weighted sigmoid focal loss in ``out`` or, given the total's ``grad``, the logits' gradient."""
    _, first, start, label = _locate(area, tiles, C, BLOCK, ROWS * STEPS)
    total = tl.zeros((ROWS, BLOCK), WIDE)
    for step in range(STEPS):
        row = step * ROWS + tl.arange(0, ROWS)[:, None]
        is_row = first + row < area
        exists = is_row & (label < C)
        is_positive = tl.load(labels + start + row, is_row, other=0).to(tl.int32) == label
        factor = tl.where(is_positive, alpha, 1 - alpha) * tl.load(weights + start + row, is_row, other=0).to(WIDE)
        logit = tl.load(logits + start * C + (row * C + label), exists, other=0).to(WIDE)
        margin = tl.where(is_positive, logit, -logit)
        small = tl.exp(-tl.abs(margin))
        # log(1 + small), which for easy negatives would round to 0.
        excess = tl.where(small < 0.01, small * (1 - small * (0.5 - small / 3)), tl.log(1 + small))
        log_hit = tl.where(margin > 0, 0, margin) - excess
        log_miss = tl.where(margin < 0, 0, -margin) - excess
        focus = factor * tl.exp(gamma * log_miss)
        if grad is None:
            total += tl.where(exists, -focus * log_hit, 0)
        else:
            slope = focus * (gamma * tl.exp(log_hit) * log_hit - tl.exp(log_miss)) * tl.load(grad).to(WIDE)
            tl.store(out + start * C + (row * C + label), tl.where(is_positive, slope, -slope), exists)
    if grad is None:
        _store_sum(out, 0, 1, total, label, C, BLOCK)
