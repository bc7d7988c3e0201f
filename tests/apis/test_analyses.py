import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from mmcyclemlp.analysis import robustness
from mmcyclemlp.analysis.benchmark import timing
from mmcyclemlp.analysis.erf import receptive_field
from mmcyclemlp.cli import main
from mmcyclemlp.models import CycleMLP

from ..helpers import randomised


def report(*command):
    assert main([*map(str, command), "--out", "report.json"]) == 0
    return json.loads(Path("report.json").read_text())


def test_mce_of_the_papers_row():
    row = [42.1, 43.4, 43.2, 61.5, 76.7, 56.0, 66.4, 51.5, 47.2, 50.8, 41.2, 39.5, 72.3, 57.5, 56.1]
    errors = {
        name: [ce / 100 * alexnet * k for k in (0.6, 0.8, 1, 1.2, 1.4)]
        for ce, (name, alexnet) in zip(row, robustness.ALEXNET_ERRORS.items(), strict=True)
    }
    assert robustness.mean_corruption_error(errors) == pytest.approx(53.69, abs=0.01)
    del errors["fog"]
    assert robustness.mean_corruption_error(errors) is None


def test_robustness_on_the_stored_layout(trained):
    ours = trained("cyclemlp")
    for level in robustness.SEVERITIES:
        shutil.copytree(ours.data.root / "val", f"c/weather/fog/{level}")
    command = ["robustness", ours.config, ours.checkpoint, "--data-root", "c"]
    found = report(*command, "--corruptions", "fog")
    assert found["CE"]["fog"] == pytest.approx(100 * found["errors"]["fog"][0] / 0.819324) and not found["generated"]
    assert main(list(map(str, command))) == 1  # Fourteen are missing.
    assert report(*command[:-1], ours.data.root, "--generate", "--corruptions", "contrast")["generated"]


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name == "glass_blur")) for name in robustness.ALEXNET_ERRORS],
)
def test_generated_corruptions_are_repeatable(name):
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    first = robustness.corrupted(image, name, 3, seed=1)
    assert first.shape == image.shape and (first != image).any()
    assert np.array_equal(first, robustness.corrupted(image, name, 3, seed=1))


def test_resolution_at_the_training_size_is_the_tests_accuracy(trained):
    ours = trained("t2t_vit")
    found = report("resolution", ours.config, ours.checkpoint, "--data-root", ours.data.root, "--sizes", 32, 64)
    from mmcyclemlp import apis

    protocol = {"test_dataloader.dataset.pipeline.1.scale": 36}
    assert found["top1"]["32"] == pytest.approx(
        apis.test(ours.config, ours.checkpoint, work_dir="t", cfg_options=protocol)["accuracy/top1"]
    )
    assert Path("report.png").exists()


@pytest.mark.parametrize(("stepsize", "has_arms"), [(7, True), (1, False)])
def test_the_receptive_field_is_a_cross(stepsize, has_arms):
    model = randomised(CycleMLP({"depths": [1], "channels": [14], "swin_style": True}, stepsize, out_indices=0))
    field = receptive_field(model, torch.randn(2, 3, 64, 64))
    assert [bool(field[y, x] > 0) for y, x in ((33, 33), (33, 45), (21, 33), (21, 45))] == [
        True,
        has_arms,
        has_arms,
        False,
    ]


def test_erf_of_a_foreign_backbone():
    found = report(
        "erf", "demo_cls", "mmpretrain::swin_transformer/swin-tiny_16xb64_in1k.py", "--size", 224, "--count", 1
    )
    assert [0 < shares["50%"] < shares["99%"] <= 1 for shares in found["area_shares"].values()] == [True, True]


def test_flops_command():
    assert sum(report("flops", "cyclemlp_b1")["parameters"].values()) == 15_155_400


def test_peak_memory_counts_what_is_held_at_once():
    def call():
        for _ in range(3):
            pair = [torch.empty(250_000), torch.empty(500_000)]
            del pair

    assert timing.peak_megabytes(call, "cpu") == pytest.approx(3)


def test_the_benchmark_reports_every_contender(monkeypatch):
    monkeypatch.setattr("mmcyclemlp.analysis.benchmark.suites.Bench._shapes", lambda *_: [(1, 32, 32)])
    monkeypatch.setattr(timing, "product_peak", lambda device: 100)
    rows = report("benchmark", "--arch", "b1", "--repeats", 1, "--device", "cpu")["rows"]
    assert [list(row) for row in rows.values()] == [["released", "ours"]] * 2
    assert all(row["ours"]["speedup"] == row["released"]["ms"] / row["ours"]["ms"] for row in rows.values())
    assert Path("report.png").exists()
