import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from mmcyclemlp.cli import COMMANDS, main

from .helpers import ROOT, run


def test_help_imports_nothing_heavy():
    imports = run("python", "-X", "importtime", "-m", "mmcyclemlp", "--help")
    assert all(command in imports.stdout for command in COMMANDS)
    assert not {"torch", "numpy", "mmengine"} & {line.split()[-1] for line in imports.stderr.splitlines()}


def test_doctor_on_a_sound_install():
    result = run("python", "-m", "mmcyclemlp", "doctor")
    assert "Blocks on the CPU: cpp kernels" in result.stdout and "leaked" not in result.stderr


def test_doctor_without_torch_or_opencv_and_with_two_mmdets(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('no torch today')")
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    (tmp_path / "mmdet-3.3.0.dist-info").mkdir()
    (tmp_path / "mmdet-3.3.0.dist-info/METADATA").write_text("Name: mmdet\nVersion: 3.3.0\n")
    result = run("python", "-m", "mmcyclemlp", "doctor", check=False)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    for advice in ("no torch today", "--no-deps opencv-python-headless", "pip uninstall -y onedl-mmdetection mmdet"):
        assert advice in result.stdout


def test_commands_print_the_opencv_remedy(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    result = run("python", "-m", "mmcyclemlp", "demo", check=False)
    assert "--no-deps opencv-python-headless" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "metric", "floor"), [("det", "coco/bbox_mAP_50", 0.8), ("cls", "accuracy/top1", 80), ("seg", "mIoU", 80)]
)
def test_the_demo_learns(task, metric, floor):
    assert main(["demo", "--task", task, "--work-dir", "demo"]) == 0
    assert json.loads(Path("demo/test_metrics.json").read_text())[metric] >= floor
    assert Image.open("demo/predictions.png").width > 1000


def test_the_wheel_carries_configs_sources_and_the_startup_file(tmp_path):
    wanted = {"mmcyclemlp", "configs", "model-index.yml", "setup.py", "pyproject.toml", "README.md", "LICENSE"}
    shutil.copytree(
        ROOT, "source", symlinks=True, ignore=lambda at, names: set(names) - wanted if Path(at) == ROOT else []
    )
    run("python", "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, "source")
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    configs = {
        f"mmcyclemlp/.mim/{path.relative_to(ROOT)}"
        for kind in ("py", "yml")
        for path in (ROOT / "configs").rglob(f"*.{kind}")
    }
    sources = {
        str(path.relative_to(ROOT))
        for path in [*(ROOT / "mmcyclemlp/ops/cpu/csrc").rglob("*.*"), *(ROOT / "mmcyclemlp/training").rglob("*.py")]
    }
    assert configs | sources | {"mmcyclemlp.pth", "mmcyclemlp/.mim/model-index.yml"} <= names


@pytest.mark.parametrize("command", ["erf cyclemlp_b1 --out field.png", "check-data demo_det --out results"])
def test_an_output_of_the_wrong_kind_is_refused_first(command, capsys):
    with pytest.raises(SystemExit):
        sys.exit(main(command.split()))
    assert f"{command.split()[-1]}: " in capsys.readouterr().err and not list(Path().iterdir())
