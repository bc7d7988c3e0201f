"""Sum a loss over many rows, a cache-sized chunk at a time.

Stock losses make a dozen temporaries the size of all the logits. On a CPU, that takes a sixth of a step.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..ops.fused.products import tiles

_VALUES_PER_THREAD = 1 << 18
Loss = Callable[[Tensor, slice], Tensor]


def _rows_at_once(logits: Tensor) -> int:
    return max(1, _VALUES_PER_THREAD * torch.get_num_threads() // logits.shape[1])


class _ChunkedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, loss: Loss) -> Tensor:
        slopes, parts = torch.empty_like(logits), []
        for rows in tiles(len(logits), _rows_at_once(logits)):
            with torch.enable_grad():
                chunk = logits[rows].detach().requires_grad_()
                part = loss(chunk, rows)
            slopes[rows] = torch.autograd.grad(part, chunk)[0]
            parts.append(part.detach())
        ctx.save_for_backward(slopes)
        return torch.stack(parts).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * grad, None


def chunks_pay(logits: Tensor) -> bool:
    """Whether ``chunked_sum`` suits these (rows, classes) logits."""
    in_training = logits.requires_grad and logits.dtype == torch.float32
    return in_training and logits.is_cpu and logits.ndim == 2 and len(logits) > _rows_at_once(logits)


def chunked_sum(logits: Tensor, loss: Loss) -> Tensor:
    """The sum of ``loss(logits[rows], rows)`` over runs of rows. Only its gradient is kept."""
    return _ChunkedSum.apply(logits, loss)
