import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from mmcyclemlp import apis
from mmcyclemlp.data.synthetic import generate

from .helpers import SHORT_RUNS, Trained


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _seeded_and_elsewhere(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch_home"))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """The folder of a small generated data set for each task. Copy one before changing it."""
    root = tmp_path_factory.mktemp("shapes")
    for task in ("cls", "det", "seg"):
        generate(root / task, task, train=48 if task == "cls" else 16, val=12 if task == "cls" else 5, size=64)
    return {task: root / task for task in ("cls", "det", "seg")}


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """``trained(family)`` trains a narrow model for a few steps, once."""
    runs = {}

    def get(family):
        if family not in runs:
            config, task, options = SHORT_RUNS[family]
            work_dir = tmp_path_factory.mktemp(family)
            data = apis.DataOptions(str(shapes[task]))
            metrics = apis.train(config, work_dir=work_dir, data=data, pretrained="none", cfg_options=options)
            runs[family] = Trained(work_dir, data, metrics)
        return runs[family]

    return get


@pytest.fixture(params=[1, 3])
def threads(request):
    """The kernels' own threads, whatever this machine has."""
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)
