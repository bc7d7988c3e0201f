"""Sum a loss over many rows, a cache-sized chunk at a time.

Stock losses make a dozen temporaries the size of all the logits. On a CPU, that takes a sixth of a step.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...autograd import differentiate, is_beyond_kernels
from ..scratch import tiles

_VALUES_PER_THREAD = 1 << 18
Loss = Callable[[Tensor, slice], Tensor]


def rows_at_once(logits: Tensor) -> int:
    return max(1, _VALUES_PER_THREAD * torch.get_num_threads() // logits.shape[1])


class _ChunkedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, loss: Loss) -> Tensor:
        slopes, parts = torch.empty_like(logits), []
        for rows in tiles(len(logits), rows_at_once(logits)):
            with torch.enable_grad():
                chunk = logits[rows].detach().requires_grad_()
                part = loss(chunk, rows)
            slopes[rows] = torch.autograd.grad(part, chunk)[0]
            parts.append(part.detach())
        ctx.loss = loss
        ctx.save_for_backward(slopes, logits)
        return torch.stack(parts).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None]:
        slopes, logits = ctx.saved_tensors
        if is_beyond_kernels(grad):
            return differentiate(lambda x: ctx.loss(x, slice(None)), [logits], [True], grad)[0], None
        return slopes * grad, None


def chunked_sum(logits: Tensor, loss: Loss) -> Tensor:
    """The sum of ``loss(logits[rows], rows)`` over runs of rows. None of its temporaries is kept."""
    return _ChunkedSum.apply(logits, loss)
