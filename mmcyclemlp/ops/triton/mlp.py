"""Norm, MLP and residual. The input and the first product are saved for backward."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...compat.torch_internals import cast_together
from .. import reference
from ..reference import Layer
from . import kernels
from .halves import Settings, half


def _forward(settings: Settings, x: Tensor, tensors: Sequence[Any], for_backward: bool) -> tuple[Tensor, list[Tensor]]:
    gain, shift, weight1, bias1, weight2, bias2 = tensors
    weight1, weight2 = cast_together([weight1, weight2], settings.dtype)
    normed = kernels.norm(x, Layer(gain, shift), settings.eps, settings.dtype)
    hidden = torch.mm(normed.view(-1, x.shape[-1]), weight1.t())
    activations = torch.empty_like(hidden) if for_backward else hidden
    kernels.gelu(hidden, bias1, settings.residual.scales, activations)
    out = kernels.finish(torch.mm(activations, weight2.t()), x, bias2, settings.residual)
    return out, [hidden, weight1, weight2]


def _backward(
    settings: Settings, x: Tensor, tensors: Sequence[Any], saved: Sequence[Tensor], grad: Tensor, train_weights: bool
) -> list[Tensor | None]:
    hidden, weight1, weight2 = saved
    norm, residual = Layer(*tensors[:2]), settings.residual
    upstream = grad.view(-1, x.shape[-1]).to(settings.dtype)
    hidden_grad = torch.mm(upstream, weight2)
    activations, bias1_grad = kernels.gelu_backward(hidden_grad, hidden, tensors[3], residual.scales)
    normed_grad = torch.mm(hidden_grad, weight1)
    normed = torch.empty_like(normed_grad) if train_weights else None
    *norm_grads, bias2_grad = kernels.norm_backward(normed_grad, x, norm, settings.eps, grad, residual, normed)
    if normed is None:
        return [*norm_grads, None, None, None, None]
    products = [torch.mm(hidden_grad.t(), normed), torch.mm(upstream.t(), activations)]
    weight1_grad, weight2_grad = cast_together(products, tensors[2].dtype)
    return [*norm_grads, weight1_grad, bias1_grad, weight2_grad, bias2_grad]


def _branch(settings: Settings, x: Tensor, tensors: Sequence[Any]) -> Tensor:
    return reference.flat_norm_mlp(x, *tensors, settings.eps, False)


MLP = half(_forward, _backward, _branch)
