"""What a training step would launch and move on a GPU. These are counts, not times, and any machine can take them."""

import torch

from ...models import CycleMLP
from ...ops import backend
from ...ops.diagnostics import gpu_counter
from . import baselines

_SHAPE = (2, 3, 800, 1344)


def count_step(arch: str, stepsize: int, is_ours: bool, is_mixed: bool) -> dict[str, float]:
    counter, ours = gpu_counter(), CycleMLP(arch, stepsize, out_indices=(1, 2, 3))
    model = ours if is_ours else baselines.released(ours)
    with counter.without_data(), backend("triton"):
        images = torch.empty(_SHAPE)
        for _ in range(2):  # The first step also makes constants.
            model.zero_grad()
            with counter.counting() as found:
                with torch.autocast("cpu", enabled=is_mixed):
                    maps = model(images)
                torch.autograd.backward(maps, [torch.empty_like(one) for one in maps])
    return {"launches": found.names.total(), "gb_moved": found.bytes / 1e9, "waits": found.waits}


def count_launches(arch: str, stepsize: int) -> dict[str, dict[str, dict[str, float]]]:
    return {
        f"GPU counts, training step 2x800x1344, {precision}": {
            name: count_step(arch, stepsize, name == "ours", precision == "autocast") for name in ("released", "ours")
        }
        for precision in ("float32", "autocast")
    }
