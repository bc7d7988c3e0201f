"""What the ops share: their precision, gradients by recomputation, and the error for an op that is absent."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ...errors import InputError


class MissingOpError(InputError, NotImplementedError):
    """Its one argument names the op."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} needs mmcv's compiled ops, which this mmcv lacks and mmcyclemlp does not provide. "
            "Install a full mmcv built for your torch: `MMCV_WITH_OPS=1 pip install --force-reinstall --no-deps "
            "--no-build-isolation --no-binary :all: onedl-mmcv`."
        )


def wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def fill_gradients(
    forward: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor, targets: Sequence[Tensor]
) -> None:
    """Write each input's gradient into its target, which mmcv has zeroed. mmcv keeps no graph, so this runs anew."""
    leaves = [wide(x.detach()).requires_grad_() for x in inputs]
    with torch.enable_grad():
        output = forward(*leaves)
    if output.requires_grad:
        found = torch.autograd.grad(output, leaves, grad.to(output.dtype), materialize_grads=True)
        for target, gradient in zip(targets, found, strict=True):
            target.copy_(gradient)
