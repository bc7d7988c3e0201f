"""The gate-weighted sum of three branches, in one pass."""

import torch
from torch import Tensor

from .. import reference
from ..autograd import call, operator, register_gradient
from .kernels import kernels, wide_dtype


@operator("gated_sum")
def gated_sum(first: Tensor, second: Tensor, third: Tensor, gates: Tensor, backend: str) -> Tensor:
    """See ``reference.gated_sum``."""
    out = first.new_empty(first.shape)
    kernels(backend).gated_sum([branch.contiguous() for branch in (first, second, third)], gates.contiguous(), out)
    return out


@operator("gated_sum_backward")
def _backward(grad: Tensor, branch: Tensor, gate: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    out = branch.new_empty(branch.shape)
    return out, kernels(backend).gated_sum_backward(grad.contiguous(), branch.contiguous(), gate.contiguous(), out)


def _gradient(
    grad: Tensor, needed: list[bool], first: Tensor, second: Tensor, third: Tensor, gates: Tensor, backend: str
) -> list[Tensor]:
    parts = [call(_backward, grad, branch, gates[:, b], backend) for b, branch in enumerate((first, second, third))]
    return [*(branch_grad for branch_grad, _ in parts), torch.stack([gate_grad for _, gate_grad in parts], 1)]


gated_sum.register_fake(lambda first, *_: first.new_empty(first.shape))
_backward.register_fake(
    lambda grad, branch, gate, _: (branch.new_empty(branch.shape), gate.new_empty(gate.shape, dtype=wide_dtype(branch)))
)
register_gradient(gated_sum, _gradient, lambda *inputs: reference.gated_sum(inputs[:3], inputs[3]))
