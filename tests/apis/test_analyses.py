import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mmcyclemlp.analysis import robustness
from mmcyclemlp.analysis.benchmark import timing
from mmcyclemlp.analysis.erf import area_shares, receptive_field
from mmcyclemlp.cli import main
from mmcyclemlp.models import CycleMLP

from ..helpers import randomised


def report(*command):
    assert main([*map(str, command), "--out", "report.json"]) == 0
    return json.loads(Path("report.json").read_text())


# AlexNet's top-1 error at each severity of ImageNet-C (Hendrycks and Dietterich, 2019).
ALEXNET_BY_SEVERITY = {
    "gaussian_noise": (0.69528, 0.82542, 0.93554, 0.98138, 0.99452),
    "shot_noise": (0.71224, 0.85108, 0.93574, 0.98182, 0.99146),
    "impulse_noise": (0.78374, 0.89808, 0.9487, 0.9872, 0.99548),
    "defocus_blur": (0.65624, 0.73202, 0.85036, 0.91364, 0.94714),
    "glass_blur": (0.64308, 0.75054, 0.88806, 0.91622, 0.93344),
    "motion_blur": (0.5843, 0.70048, 0.82108, 0.8975, 0.92638),
    "zoom_blur": (0.70008, 0.76992, 0.80784, 0.84198, 0.87198),
    "snow": (0.71726, 0.88392, 0.86468, 0.9187, 0.94952),
    "frost": (0.6139, 0.79734, 0.8879, 0.89942, 0.9343),
    "fog": (0.67474, 0.7605, 0.84378, 0.8726, 0.945),
    "brightness": (0.4514, 0.48502, 0.54048, 0.62166, 0.7244),
    "contrast": (0.64548, 0.7615, 0.88874, 0.9776, 0.9927),
    "elastic_transform": (0.52596, 0.70116, 0.55686, 0.64076, 0.80554),
    "pixelate": (0.52218, 0.5462, 0.73728, 0.87092, 0.91262),
    "jpeg_compression": (0.51002, 0.54718, 0.57294, 0.65458, 0.74778),
}


def test_alexnet_scores_100_on_every_corruption():
    assert list(robustness.corruption_errors(ALEXNET_BY_SEVERITY).values()) == pytest.approx([100] * 15, abs=1e-4)


def test_mce_weighs_the_fifteen_corruptions_alike():
    errors = ALEXNET_BY_SEVERITY | {"brightness": [0] * 5, "snow": [0] * 5, "fog": [0] * 5}
    assert robustness.mean_corruption_error(errors) == pytest.approx(80)
    del errors["fog"]
    assert robustness.mean_corruption_error(errors) is None


def test_robustness_on_the_stored_layout(trained):
    ours = trained("cyclemlp")
    for source in (ours.data.root / "val").glob("*/*"):  # Uncorrupted, but cropped as ImageNet-C's images are.
        image = Image.open(source).resize((256, 256), Image.BICUBIC).crop((16, 16, 240, 240))
        for level in robustness.SEVERITIES:
            folder = Path(f"c/weather/fog/{level}", source.parent.name)
            folder.mkdir(parents=True, exist_ok=True)
            image.save(folder / f"{source.stem}.png")
    command = ["robustness", ours.config, ours.checkpoint, "--data-root", "c"]
    found = report(*command, "--corruptions", "fog")
    clean = report("resolution", ours.config, ours.checkpoint, "--data-root", ours.data.root, "--sizes", 224)
    assert found["errors"]["fog"] == pytest.approx([1 - clean["top1"]["224"] / 100] * 5)
    assert list(found["CE"]) == ["fog"] and not found["generated"]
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


def test_area_shares_of_a_field_counted_by_hand():
    field = torch.zeros(10, 10)
    field[0, :5] = torch.tensor([8, 60, 1.5, 30.2, 0.3])
    assert area_shares(field) == {"50%": 0.01, "90%": 0.02, "99%": 0.04}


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
    seconds = itertools.cycle([0.006, 0.002])  # The contenders take turns.
    monkeypatch.setattr(timing, "_seconds", lambda call, device: next(seconds))
    rows = report("benchmark", "--arch", "b1", "--repeats", 1, "--device", "cpu")["rows"]
    assert [list(row) for row in rows.values()] == [["released", "ours"]] * 2
    assert [row["ours"]["speedup"] for row in rows.values()] == pytest.approx([3, 3])
    assert Path("report.png").exists()
