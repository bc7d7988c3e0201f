"""An exported file in the place of a model, so that mmengine's test loop and metrics can score it."""

from typing import Any

import torch
from mmengine.model import BaseModel
from mmengine.structures import InstanceData, PixelData

from ..data.labels import Labels
from .onnx_predictor import OnnxPredictor


def _record(sample: Any, found: Labels) -> None:
    if found.label_map is not None:
        sample.pred_sem_seg = PixelData(data=torch.from_numpy(found.label_map.astype("int64"))[None])
        return
    labels, scores = torch.as_tensor(found.labels), torch.as_tensor(found.scores)
    if found.boxes is None:
        sample.set_pred_score(torch.empty_like(scores).index_put((labels,), scores)).set_pred_label(labels[:1])
        return
    masks = {} if found.masks is None else {"masks": found.masks}
    sample.pred_instances = InstanceData(bboxes=torch.from_numpy(found.boxes), scores=scores, labels=labels, **masks)


class OnnxModule(BaseModel):
    """It takes images as they were read, and prepares them as ``predict`` does."""

    def __init__(self, path: str, runtime: str | None = None, amp: bool = False, **_: Any) -> None:
        super().__init__()
        self.predictor = OnnxPredictor(path, runtime, amp)
        self.predictor.top_k = len(self.predictor.metadata.classes)
        self.prepare = self.predictor.preparer(self.predictor.steps)
        self.unused = torch.nn.Parameter(torch.zeros(1))  # DDP refuses a model without parameters.

    def forward(self, inputs: Any, data_samples: Any = None, mode: str = "predict") -> Any:
        for image, sample in zip(inputs, data_samples, strict=True):
            _record(sample, self.predictor.run([self.prepare(image.permute(1, 2, 0).contiguous().numpy())])[0])
        return data_samples
