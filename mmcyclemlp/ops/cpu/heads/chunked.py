"""Sum a loss over many rows, a cache-sized chunk at a time.

Stock losses make a dozen temporaries the size of all the logits. On a CPU, that takes a sixth of a step.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...autograd import Fused
from ..scratch import tiles

_VALUES_PER_THREAD = 1 << 18
Loss = Callable[[Tensor, slice], Tensor]


def rows_at_once(logits: Tensor) -> int:
    return max(1, _VALUES_PER_THREAD * torch.get_num_threads() // logits.shape[1])


def _forward(loss: Loss, logits: Tensor, *_: Any) -> tuple[Tensor, list[Tensor]]:
    slopes, parts = torch.empty_like(logits), []
    for rows in tiles(len(logits), rows_at_once(logits)):
        with torch.enable_grad():
            chunk = logits[rows].detach().requires_grad_()
            part = loss(chunk, rows)
        slopes[rows] = torch.autograd.grad(part, chunk)[0]
        parts.append(part.detach())
    return torch.stack(parts).sum(), [slopes]


_CHUNKED_SUM = Fused(
    _forward,
    backward=lambda loss, logits, _, saved, grad, train_weights: [saved[0] * grad],
    specification=lambda loss, logits, _: loss(logits, slice(None)),
)


def chunked_sum(logits: Tensor, loss: Loss) -> Tensor:
    """The sum of ``loss(logits[rows], rows)`` over runs of rows. None of its temporaries is kept."""
    return _CHUNKED_SUM.run(loss, logits, ())
