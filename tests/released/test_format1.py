"""Checkpoints and work directories of the first release give that release's answers."""

import json
import tarfile
from pathlib import Path

import pytest
import torch

from mmcyclemlp import InputError, apis
from mmcyclemlp.checkpoints import latest_checkpoint
from mmcyclemlp.cli import main

TASKS = ["det", "seg", "cls"]


@pytest.fixture
def answers(task):
    """Unpacks the runs, and moves the paths in them to this test's folder."""

    def moved(text):
        return text.replace("/tmp/released", str(Path.cwd()))

    with tarfile.open(Path(__file__).with_name("format1.tar.xz")) as archive:
        archive.extractall(filter="data")
    for path in [*Path(task).glob("run/*.py"), *Path(task).glob("run/data/*.json")]:
        path.write_text(moved(path.read_text()))
    checkpoint = torch.load(latest_checkpoint(f"{task}/run"), weights_only=True)
    assert checkpoint["meta"]["mmcyclemlp_format"] == 1
    checkpoint["meta"]["cfg"] = moved(checkpoint["meta"]["cfg"])
    torch.save(checkpoint, latest_checkpoint(f"{task}/run"))
    return json.loads(Path(task, "answers.json").read_text())


def scores(metrics):
    return pytest.approx({name: value for name, value in metrics.items() if "time" not in name}, abs=0.011)


def prediction(task, answers):
    model = apis.load_model(None, latest_checkpoint(f"{task}/run"), "cpu")
    (found,) = apis.predict(model, f"{task}/{answers['image']}")
    values = found.scores[:5] if found.label_map is None else [(found.label_map == i).mean() for i in range(4)]
    return pytest.approx(list(values), abs=2e-4 if found.label_map is None else 2e-3)


@pytest.mark.parametrize("task", TASKS)
def test_testing_and_predicting(task, answers):
    checkpoint, data = latest_checkpoint(f"{task}/run"), apis.DataOptions(f"{task}/data")
    for config, options in ((f"{task}/mine.py", data), (f"{task}/run/mine.py", apis.DataOptions())):
        for given in (config, None):
            assert answers["tested"] == scores(apis.test(given, checkpoint, data=options, work_dir="tested"))
    assert answers["predicted"] == prediction(task, answers)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("from_saved_config", [False, True])
def test_resuming(task, answers, from_saved_config):
    config = f"{task}/run/mine.py" if from_saved_config else f"{task}/mine.py"
    data = apis.DataOptions(None if from_saved_config else f"{task}/data")
    assert answers["resumed"] == scores(apis.train(config, work_dir=f"{task}/run", data=data, resume=True))
    assert answers["predicted_after_resuming"] == prediction(task, answers)


@pytest.mark.parametrize("task", ["det"])
def test_resuming_with_another_optimizer_of_your_own_is_refused(task, answers):
    other = {"optim_wrapper.optimizer.type": "Adamax"}
    with pytest.raises(InputError, match="was trained with AdamW, not Adamax"):
        apis.train("det/mine.py", work_dir="det/run", data=apis.DataOptions("det/data"), resume=True, cfg_options=other)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_exporting(task, answers):
    assert main(["export", latest_checkpoint(f"{task}/run"), "--out", "model.onnx"]) == 0


@pytest.mark.parametrize("task", ["cls"])
def test_changed_unsplit_data_is_refused_since_the_held_out_images_are_unknown(task, answers):
    min(Path("cls/data").glob("*/*.jpg")).unlink()
    with pytest.raises(InputError, match=r"not the files that the checkpoint held images out of.*--val-dir"):
        apis.test(None, latest_checkpoint("cls/run"), data=apis.DataOptions("cls/data"))
