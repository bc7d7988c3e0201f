"""The benchmark's suites. Each row times its contenders in turn, on the same weights and threads."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...config.overrides import configure
from ...config.settings import task_of
from ...errors import InputError
from ...heads.speed_up import prepare_heads
from ...inference.model import build_model, initialise
from ...inference.runtimes import open_session
from ...models import CycleMLP, T2TViT
from ...ops import cpu_multiplies
from ...ops.diagnostics import kernel_calls
from .. import flops
from . import baselines, timing
from .candidates import raise_scores
from .launches import count_launches
from .timing import Call

Shape = tuple[int, int, int]  # batch, height, width


@dataclass(frozen=True)
class Row:
    """One piece of work. The first contender is the one that the others are compared with."""

    name: str
    calls: Mapping[str, Call]
    gflop: float | None = None
    megapixels: float | None = None
    weighed: Sequence[str] = ()
    rivals: Mapping[str, Sequence[str]] = field(default_factory=dict)  # For a contender, those that it must beat.


def random_labels(task: str, shape: Shape, device: str) -> list[Any]:
    from mmdet.structures import DetDataSample
    from mmdet.structures.mask import BitmapMasks
    from mmengine.structures import InstanceData, PixelData
    from mmseg.structures import SegDataSample

    batch, *size = shape
    meta = dict.fromkeys(("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), tuple(size)) | {
        "scale_factor": (1.0, 1.0)
    }
    if task == "seg":
        return [
            SegDataSample(metainfo=meta, gt_sem_seg=PixelData(data=torch.randint(150, (1, *size), device=device)))
            for _ in range(batch)
        ]
    corners = (torch.rand(7, 2, 2) * min(size) / 2).cumsum(1).flatten(1)  # COCO averages seven objects an image.
    masks = BitmapMasks(torch.ones(7, *size, dtype=torch.uint8).numpy(), *size)
    objects = InstanceData(bboxes=corners.to(device), labels=torch.arange(7, device=device), masks=masks)
    return [DetDataSample(metainfo=meta, gt_instances=objects) for _ in range(batch)]


def _work(shape: Shape, training: bool) -> str:
    return f"{'training step' if training else 'inference'} {'x'.join(map(str, shape))}"


def _total(outputs: Any) -> Any:
    if isinstance(outputs, Tensor):
        return outputs.float().mean()
    return sum(map(_total, outputs.values() if isinstance(outputs, dict) else outputs))


@dataclass(frozen=True)
class Bench:
    """The suites, for one backbone and device. On a GPU, everything runs under float16 autocast."""

    arch: str
    stepsize: int
    device: str
    exports: Sequence[str] = ()

    def _backbone(self, arch: str | None = None, stepsize: int | None = None) -> nn.Module:
        return CycleMLP(arch or self.arch, stepsize or self.stepsize, out_indices=(0, 1, 2, 3))

    def _call(self, model: nn.Module, shape: Shape, training: bool, *extra: Any, bfloat16: bool = False) -> Call:
        model.to(self.device)
        images = torch.randn(shape[0], 3, *shape[1:], device=self.device)

        def call() -> None:
            half = torch.autocast(self.device) if self.device == "cuda" or bfloat16 else contextlib.nullcontext()
            if model.training != training:
                model.train(training)
            with torch.set_grad_enabled(training), half:
                outputs = model(images, *extra)
            if training:
                model.zero_grad(set_to_none=False)  # Gradients stay allocated, so they count as no step's memory.
                _total(outputs).backward()

        return call

    def _row(self, ours: nn.Module, shape: Shape, training: bool, rivals: bool = False, label: str = "") -> Row:
        models = {"released": baselines.released(ours), "ours": ours}
        models |= {name: build() for name, build in baselines.RIVALS.items()} if rivals else {}
        cost = flops.measure(nn.ModuleDict({"backbone": ours}), shape[1:])
        return Row(
            f"{label}{_work(shape, training)}",
            {name: self._call(model, shape, training) for name, model in models.items()},
            gflop=2e-9 * cost.multiply_adds["backbone"] * shape[0] * (3 if training else 1),
            weighed=("released", "ours") if training else (),
        )

    def _shapes(self, *on_cpu: Shape) -> Sequence[Shape]:
        return [(128, 224, 224), (2, 800, 1344)] if self.device == "cuda" else on_cpu

    def quick(self) -> Iterator[Row]:
        for training in (False, True):
            yield self._row(self._backbone(), self._shapes((1, 512, 512))[0], training)

    def inference(self) -> Iterator[Row]:
        for shape in self._shapes((1, 224, 224), (16, 224, 224), (1, 512, 512), (1, 800, 1344)):
            yield self._row(self._backbone(), shape, False, rivals=True)

    def training(self) -> Iterator[Row]:
        for shape in self._shapes((2, 512, 512), (16, 224, 224)):
            yield self._row(self._backbone(), shape, True, rivals=True)

    def bfloat16(self) -> Iterator[Row]:
        if self.device != "cpu" or not cpu_multiplies(torch.bfloat16):
            return
        for shape, training in (((1, 512, 512), False), ((1, 800, 1344), False), ((2, 512, 512), True)):
            ours = self._backbone()
            calls = {"released, float32": self._call(baselines.released(ours), shape, training)}
            calls["ours"] = self._call(ours, shape, training, bfloat16=True)
            yield Row(f"bfloat16 {_work(shape, training)}", calls)

    def generic(self) -> Iterator[Row]:
        ours = self._backbone().eval()
        works = itertools.product(
            self._shapes((1, 512, 512), (1, 800, 1344)), (False, True)[: 1 + (self.device == "cuda")]
        )
        session = None
        if self.device == "cpu":
            from ...export.graphs import BackboneGraph
            from ...export.tracing import trace

            session = open_session(trace(BackboneGraph(ours))[0].SerializeToString(), threads=torch.get_num_threads())
        for shape, training in works:
            calls = {"torch.compile": self._call(baselines.compiled(ours), shape, training)}
            if session is not None:
                calls["ONNX Runtime"] = functools.partial(session.run, torch.randn(shape[0], 3, *shape[1:]).numpy())
                calls["released"] = self._call(baselines.released(ours), shape, training)
            name = f"plain shift, {_work(shape, training)}"
            yield Row(name, calls | {"ours": self._call(ours, shape, training)})

    def variants(self) -> Iterator[Row]:
        for arch, stepsize in (("b1", 7), ("b2", 7), ("b5", 3), ("tiny", 7), ("base", 7)):
            yield self._row(
                self._backbone(arch, stepsize), (1, 433, 651), False, label=f"{arch}, stepsize {stepsize}, "
            )

    def scaling(self) -> Iterator[Row]:
        for side in (512, 1024, 2048):
            call = self._call(self._backbone(), (1, side, side), False)
            yield Row(
                f"cost per pixel, 1x{side}x{side}", {"ours": call}, megapixels=side * side / 1e6, weighed=["ours"]
            )

    def models(self) -> Iterator[Row]:
        for family, shape in (("retinanet", (1, 800, 1344)), ("mask_rcnn", (1, 800, 1344)), ("fpn", (2, 512, 512))):
            config = configure(
                f"{family}_cyclemlp_{self.arch}",
                {"model.backbone.stepsize": self.stepsize, "model.backbone.init_cfg": None},
            )
            if family == "mask_rcnn":  # Random weights would find nothing, and the mask head would never run.
                config.model.test_cfg.rcnn.score_thr = 1 / 79
            model = build_model(config)
            initialise(model)
            if family == "retinanet":
                raise_scores(model, torch.randn(shape[0], 3, *shape[1:]))
            models = {"released": baselines.released(model), "ours": prepare_heads(model)}
            for mode in ("predict", "loss"):
                labels = random_labels(task_of(config), shape, self.device)
                calls = {name: self._call(m, shape, mode == "loss", labels, mode) for name, m in models.items()}
                yield Row(f"{family}, {_work(shape, mode == 'loss')}", calls)

    def deploy(self) -> Iterator[Row]:
        if self.device != "cpu":
            return
        from .deployment import contenders

        with tempfile.TemporaryDirectory() as folder:
            for name, calls in contenders(self.arch, self.stepsize, self.exports, Path(folder)):
                rivals = {"ours, bfloat16": ["OpenVINO, bfloat16"]} if "OpenVINO, bfloat16" in calls else {}
                in_float32 = [title for title in ("ONNX Runtime", "OpenVINO") if title in calls]
                yield Row(name, calls, rivals={title: in_float32 for title in calls if "ours" in title} | rivals)

    def t2t(self) -> Iterator[Row]:
        for tokenizer, side, training in itertools.product(("performer", "transformer"), (224, 384), (False, True)):
            ours, shape = T2TViT("14", tokenizer, img_size=side), (64 if self.device == "cuda" else 2, side, side)
            name = f"T2T-ViT-14, {tokenizer}, {_work(shape, training)}"
            yield Row(
                name,
                {
                    "plain": self._call(baselines.Plain(ours, fused_attention=False), shape, training),
                    "ours": self._call(ours, shape, training),
                },
            )


def _measure(row: Row, repeats: int, device: str, peak_gflops: float) -> dict[str, dict[str, float]]:
    results = timing.alternate(row.calls, repeats, device)
    first = next(iter(results.values()))["ms"]
    for name, result in results.items():
        result["speedup"] = first / result["ms"]
        if name in row.rivals:
            result["against_best_rival"] = min(results[rival]["ms"] for rival in row.rivals[name]) / result["ms"]
        if name in row.weighed:
            result["peak_mb"] = timing.peak_megabytes(row.calls[name], device)
        if row.megapixels:
            result |= {
                "ms_per_megapixel": result["ms"] / row.megapixels,
                "mb_per_megapixel": result["peak_mb"] / row.megapixels,
            }
    if row.gflop:
        results["ours"]["share_of_peak"] = row.gflop / (results["ours"]["ms"] / 1e3) / peak_gflops
    return results


def _bandwidths(repeats: int, device: str) -> dict[str, dict[str, float]]:
    kernels = list(kernel_calls(device))
    results = timing.alternate({name: call for name, _, call in kernels}, repeats, device)
    for name, size, _ in kernels:
        results[name]["gb_per_s"] = size / results[name]["ms"] / 1e6
        results[name]["share_of_copy"] = results[name]["gb_per_s"] / results["copy"]["gb_per_s"]
    return results


def benchmark(
    bench: Bench, suites: Sequence[str], repeats: int, limit: int | None, on_row: Callable[[str], None]
) -> dict[str, Any]:
    """Run the first ``limit`` rows of ``suites``. Returns the machine's description and each row's figures."""
    if bench.device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch sees no GPU")
    torch.manual_seed(0)
    machine, rows = timing.describe_machine(bench.device), {}
    for suite in suites:
        if suite == "kernels":
            rows["kernels"] = _bandwidths(repeats, bench.device)
            continue
        if suite == "launches":
            rows |= count_launches(bench.arch, bench.stepsize)
            continue
        for row in itertools.islice(getattr(bench, suite)(), limit):
            on_row(row.name)
            rows[row.name] = _measure(row, repeats, bench.device, machine["peak_gflops"])
    return {"machine": machine, "arch": bench.arch, "stepsize": bench.stepsize, "repeats": repeats, "rows": rows}
