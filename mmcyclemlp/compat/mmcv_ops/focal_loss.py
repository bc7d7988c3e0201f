"""The sigmoid focal loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .common import wide


def _focal_terms(logits: Tensor, target: Tensor, weight: Tensor, alpha: float) -> tuple[Tensor, Tensor, Tensor]:
    """The sign that makes a large logit the right answer, the signed logits, and each term's factor."""
    logits = wide(logits)
    positive = target[:, None] == torch.arange(logits.shape[1], device=logits.device)
    factor = torch.where(positive, logits.new_full((), alpha), logits.new_full((), 1 - alpha))
    if weight.numel():
        # mmcv scales a row by the weight of its target class. Background rows have none, so they get 1.
        factor = factor * F.pad(weight, (0, 1), value=1.0)[target, None]
    sign = 2 * positive.to(logits.dtype) - 1
    return sign, sign * logits, factor


def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    _, margin, factor = _focal_terms(logits, target, weight, alpha)
    if output.dtype != margin.dtype:
        # mmcv allocates the output in the logits' type, where the sum over all anchors overflows.
        output.data = torch.empty_like(margin)
    output.copy_(-factor * torch.sigmoid(-margin) ** gamma * F.logsigmoid(margin))


def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    sign, margin, factor = _focal_terms(logits, target, weight, alpha)
    if grad_input.dtype != margin.dtype:
        # Easy negatives would round to zero before mmcv multiplies by the (scaled) upstream gradient.
        grad_input.data = torch.empty_like(margin)
    miss = torch.sigmoid(-margin)
    grad_input.copy_(sign * factor * miss**gamma * (gamma * torch.sigmoid(margin) * F.logsigmoid(margin) - miss))
