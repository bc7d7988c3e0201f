"""Predict with a model in PyTorch."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope

from ..compat.devices import tensor_cores
from ..config.backbone_needs import require_rgb
from ..config.origins import is_yours
from ..config.settings import lookup
from ..data.labels import Labels
from ..errors import InputError
from ..ops import heads
from ..system import may_keep_freed_memory
from .predictor import Predictor
from .steps import Sample, Step, function_of, new_sample


class TorchPredictor(Predictor):
    def __init__(self, model: Any) -> None:
        require_rgb(model.cfg, own_loader_counts=False)
        pipeline = lookup(model.cfg, "test_dataloader.dataset.pipeline")
        if not pipeline:
            raise InputError("The config has no test_dataloader.dataset.pipeline to prepare images with")
        self._model, self._weight = model, next(model.parameters())
        self.task, self.dataset_meta = model.task, model.dataset_meta
        *self.steps, self._pack = [step for step in pipeline if not step["type"].rpartition(".")[2].startswith("Load")]
        self.white_level, self.is_level_given = (
            model.cfg.get("image_white_level"),
            is_yours(model.cfg, "image_white_level"),
        )
        self.pixels_per_batch = 1 << 20 if self._weight.is_cpu else 1 << 23

    def preparer(self, steps: Sequence[Step]) -> Callable[[np.ndarray], Sample]:
        with DefaultScope.overwrite_default_scope(self._model.cfg.default_scope):
            pipeline = Compose([*(function_of(step) or step for step in steps), self._pack])
        return lambda image: pipeline(new_sample(image))

    @torch.inference_mode()
    def run(self, samples: list[Sample]) -> list[Labels]:
        model, device = self._model, self._weight.device
        precision = torch.autocast(device.type) if model.uses_amp else contextlib.nullcontext()
        # Where glibc keeps freed memory, a second store would only hold on to blocks of earlier images' sizes.
        memory = contextlib.nullcontext() if may_keep_freed_memory() else heads.recycling(self._weight)
        with precision, tensor_cores(device, model.cfg.get("tf32", True)), memory:
            outputs = model.test_step(pseudo_collate(samples))
        return [Labels.from_prediction(output.to_dict(), self.dataset_meta["classes"]) for output in outputs]
