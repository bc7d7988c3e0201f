"""Measure time, memory and the machine's limits."""

import itertools
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from ...ops import default_backend
from ...ops.diagnostics import product_calls, release_scratch

Call = Callable[[], object]


def _seconds(call: Call, device: str) -> float:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    call()
    wait()
    return time.perf_counter() - start


def alternate(calls: Mapping[str, Call], repeats: int, device: str) -> dict[str, dict[str, float]]:
    """Median, fastest and slowest milliseconds of each call. They take turns, so noise falls on all alike."""
    for call in [*calls.values()] * (3 if device == "cuda" else 1):
        call()
    rounds = [[1e3 * _seconds(call, device) for call in calls.values()] for _ in range(repeats)]
    times = dict(zip(calls, zip(*rounds, strict=True), strict=True))
    return {
        name: {"ms": statistics.median(found), "min_ms": min(found), "max_ms": max(found)}
        for name, found in times.items()
    }


def peak_megabytes(call: Call, device: str) -> float:
    """The most tensor memory that ``call`` holds at once, beyond what was allocated before it."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler reports the lack of a GPU as an error.
    release_scratch()  # So that it is counted.
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return (
        max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))) / 1e6
    )


def product_peak(device: str) -> float:
    """GFLOP/s of the best of a few large products: float32 on a CPU, float16 on a GPU."""
    side, dtype = (8192, torch.float16) if device == "cuda" else (2048, torch.float32)
    a, b, out = torch.randn(3, side, side, dtype=dtype, device=device)
    calls = product_calls(a, b, out)
    return 2 * side**3 / 1e6 / min(found["min_ms"] for found in alternate(calls, 15, device).values())


def describe_machine(device: str) -> dict[str, Any]:
    """What a figure depends on."""
    processor = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        fields = dict(re.findall(r"(?m)^(.*?)\s*: (.*)$", info.read_text()))
        if "model name" in fields:
            processor = f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"
    return {
        "processor": torch.cuda.get_device_name() if device == "cuda" else processor,
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
        "backend": default_backend(device)[0],
        "peak_gflops": round(product_peak(device)),
    }
