"""Muon (Jordan et al., 2024), which trains a small model from random weights in fewer updates than AdamW."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_POLYNOMIAL = (3.4445, -4.775, 2.0315)  # The method's own: a few rounds take any singular value near to 1.
_ROUNDS = 5
_ADAMWS_SIZE = 0.2  # The root mean square of a usual AdamW update. With it, one rate serves both rules.


def orthogonalised(matrices: Tensor) -> Tensor:
    """A batch of matrices with their singular vectors, and singular values of about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = _POLYNOMIAL
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp_min(1e-12)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class Muon(torch.optim.AdamW):
    """Matrices and filters follow their orthogonalised momentum. Biases and norms follow AdamW.

    torch's own Muon takes neither filters nor vectors, and multiplies in bfloat16, which is slow on most CPUs.
    """

    def __init__(self, params: Any, lr: float, weight_decay: float = 0.0, betas: tuple = (0.9, 0.999)) -> None:
        super().__init__(params, lr=lr, betas=betas, weight_decay=weight_decay, foreach=True)

    def _move(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        """Update weights of one shape."""
        directions, beta = [], group["betas"][0]
        for weight in weights:
            assert weight.grad is not None
            if not self.state[weight]:
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - beta)
            directions.append(weight.grad.lerp(momentum, beta).flatten(1))
        updates = orthogonalised(torch.stack(directions))
        rate = group["lr"] * _ADAMWS_SIZE * max(updates.shape[1:]) ** 0.5
        for weight, update in zip(weights, updates, strict=True):
            weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape(weight.shape), alpha=rate)

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        loss = closure and closure()
        members = [group["params"] for group in self.param_groups]
        with torch.no_grad():
            for group in self.param_groups:
                by_shape = defaultdict(list)
                for weight in group["params"]:
                    if weight.ndim > 1 and weight.grad is not None:
                        by_shape[weight.shape].append(weight)
                for weights in by_shape.values():
                    self._move(weights, group)
        try:
            for group in self.param_groups:
                group["params"] = [weight for weight in group["params"] if weight.ndim <= 1]
            super().step()
        finally:
            for group, weights in zip(self.param_groups, members, strict=True):
                group["params"] = weights
        return loss
