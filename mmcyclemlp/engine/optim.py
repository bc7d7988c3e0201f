"""Optimizer parts: mixed precision on any device, few parameter groups, layer-wise decay, and the papers' schedule."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mmengine.optim
import torch
from mmengine.device import get_device
from mmengine.logging import print_log
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper, _ParamScheduler
from torch import nn

from ..errors import InputError
from ..ops import cpu_multiplies


class CpuAmpOptimWrapper(OptimWrapper):
    """bfloat16 autocast. It has float32's range, so the loss needs no scaling."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield


def can_mix_precision() -> bool:
    """Whether half precision is faster on this machine. Says so if it does not."""
    if get_device() == "cuda" or (get_device() == "cpu" and cpu_multiplies(torch.bfloat16)):
        return True
    print_log("This device has no fast bfloat16, so mixed precision is off and float32 runs", "current")
    return False


def AmpOptimWrapper(loss_scale: Any = "dynamic", dtype: Any = None, **kwargs: Any) -> OptimWrapper:
    """mmengine's mixed precision on a GPU, and bfloat16 on a CPU that has the instructions."""
    if not can_mix_precision():
        return OptimWrapper(**kwargs)
    if get_device() == "cpu":
        return CpuAmpOptimWrapper(**kwargs)
    return mmengine.optim.AmpOptimWrapper(loss_scale=loss_scale, dtype=dtype, **kwargs)


class GroupedConstructor(DefaultOptimWrapperConstructor):
    """Joins parameters that have equal settings, and applies layer-wise decay of the learning rate.

    mmengine's group for each parameter defeats fused optimizers. Beside mmengine's keys, ``paramwise_cfg`` takes:

    - ``layer_decay_rate``: each block's rate is this times the next one's. The heads keep the full rate.
    - ``num_layers``: spread the decay of this many blocks over the backbone's, however many it has.
    """

    def _decay_by_layer(self, params: list[dict], model: Any) -> None:
        rate = self.paramwise_cfg["layer_decay_rate"]
        if not 0 < rate <= 1:
            raise InputError(f"layer_decay_rate must be above 0 and at most 1, got {rate}")
        if not hasattr(model.backbone, "get_layer_depth"):
            raise InputError(f"layer_decay_rate: {type(model.backbone).__name__} has no get_layer_depth")
        names = {parameter: name for name, parameter in model.named_parameters()}
        for group in params:
            layer, count = model.backbone.get_layer_depth(names[group["params"][0]], "backbone.")
            steps = (count - 1 - layer) * (self.paramwise_cfg.get("num_layers", count - 2) + 1) / (count - 1)
            group["lr"] = group.get("lr", self.base_lr) * rate**steps

    def add_params(self, params: list[dict], module: nn.Module, prefix: str = "", **kwargs: Any) -> None:
        super().add_params(params, module, prefix, **kwargs)
        if not prefix:
            if "layer_decay_rate" in self.paramwise_cfg:
                self._decay_by_layer(params, module)
            groups: dict[str, dict] = {}
            for group in params:
                settings = {key: value for key, value in group.items() if key != "params"}
                groups.setdefault(repr(sorted(settings.items())), {**settings, "params": []})["params"] += group[
                    "params"
                ]
            params[:] = groups.values()


class WarmupCosineLR(_ParamScheduler):
    """A linear warm-up that joins a cosine which spans the whole run, as in both papers' ImageNet recipes.

    Args:
        optimizer: The optimizer or its wrapper.
        warmup: Steps (epochs, unless ``by_epoch=False``) of warm-up.
        warmup_lr: The first step's rate.
        eta_min: The last rate.
        cooldown: Steps at the end that stay at ``eta_min``.
        lag: Steps by which the schedule runs late, repeating its first value.
    """

    def __init__(
        self,
        optimizer: Any,
        warmup: int,
        warmup_lr: float,
        eta_min: float,
        cooldown: int = 0,
        lag: int = 0,
        **kwargs: Any,
    ) -> None:
        self.warmup, self.warmup_lr, self.eta_min, self.cooldown, self.lag = warmup, warmup_lr, eta_min, cooldown, lag
        super().__init__(optimizer, param_name="lr", **kwargs)

    def _get_value(self) -> list[float]:
        step = max(self.last_step - self.lag, 0)
        if step < self.warmup:
            return [self.warmup_lr + (peak - self.warmup_lr) * step / self.warmup for peak in self.base_values]
        height = (1 + math.cos(math.pi * min(1, step / max(1, self.end - self.begin - self.cooldown)))) / 2
        # A group that starts below the floor, such as a frozen one, does not rise to it.
        return [min(peak, self.eta_min + (peak - self.eta_min) * height) for peak in self.base_values]


def replay_schedule(runner: Any, checkpoint: dict[str, Any]) -> None:
    """Step a runner's new schedulers to where ``checkpoint`` stopped, and let their rates replace its own."""
    schedulers, iterations, epochs = runner.param_schedulers, checkpoint["meta"]["iter"], checkpoint["meta"]["epoch"]
    if not isinstance(schedulers, list):  # There are none, or several optimizers.
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They object to stepping before the optimizer has.
        for done in range(iterations):
            ends_epoch = (done + 1) * epochs // iterations > done * epochs // iterations
            for scheduler in schedulers:
                if ends_epoch or not scheduler.by_epoch:
                    scheduler.step()
    checkpoint.pop("param_schedulers", None)
    checkpoint["optimizer"] |= {
        key: value for key, value in runner.optim_wrapper.state_dict().items() if key not in ("state", "loss_scaler")
    }
