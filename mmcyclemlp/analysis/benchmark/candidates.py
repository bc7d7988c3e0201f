"""Make a RetinaNet with random weights find things. With no candidate, ours would compute no box."""

from typing import Any

import torch
from torch import Tensor

CANDIDATES = 5000  # Pairs of an anchor and a class that pass the score threshold, as in a crowded picture.


@torch.no_grad()
def raise_scores(model: Any, inputs: Tensor) -> None:
    """Scale the last layer until ``CANDIDATES`` of the scores for ``inputs`` pass the model's threshold."""
    layer, logits = model.bbox_head.retina_cls, model.eval()(inputs)[0]
    last = torch.cat([level.flatten() for level in logits]).topk(CANDIDATES).values[-1]
    layer.weight *= (torch.tensor(model.test_cfg.score_thr).logit() - layer.bias[0]) / (last - layer.bias[0])
