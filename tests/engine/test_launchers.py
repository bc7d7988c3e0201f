"""Whole jobs, through the shell scripts."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
import torch

from mmcyclemlp import apis
from mmcyclemlp.checkpoints import latest_checkpoint, read_checkpoint

from ..helpers import ROOT, SHORT_RUNS, arguments, environment, run, short_config
from .test_training import same_weights

TRAIN, TEST = ROOT / "tools/dist_train.sh", ROOT / "tools/dist_test.sh"
pytestmark = pytest.mark.skipif(torch.cuda.device_count() == 1, reason="two processes need two GPUs, or none")


def metrics(work_dir, name="metrics.json"):
    return json.loads(Path(work_dir, name).read_text())


@contextlib.contextmanager
def started(*command, cwd=None, **env):
    with (
        open("log", "a") as log,
        subprocess.Popen(arguments(*command), env=environment(**env), stdout=log, stderr=log, cwd=cwd) as job,
    ):
        try:
            yield job
        finally:
            job.kill()


def wait_for(condition, job):
    deadline = time.monotonic() + 200
    while not condition():
        assert job.poll() is None and time.monotonic() < deadline, Path("log").read_text()[-3000:]
        time.sleep(0.01)


def descendants(pid):
    children = [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]
    return [*children, *(grandchild for child in children for grandchild in descendants(child))]


@pytest.mark.parametrize(
    "family", [name if name == "retinanet" else pytest.param(name, marks=pytest.mark.slow) for name in SHORT_RUNS]
)
def test_two_processes_train_and_any_number_give_the_same_metrics(family, shapes):
    config, root = (
        short_config(
            family, "mine.py", report=True, **{"model.backbone.frozen_stages": 1, "model.backbone.with_cp": True}
        ),
        shapes[SHORT_RUNS[family][1]],
    )
    output = run(TRAIN, config, 2, "--data-root", root, "--work-dir", "run").stdout
    assert ("cpp route" in output) != torch.cuda.is_available()
    run(TEST, latest_checkpoint("run"), 2, "--work-dir", "two", "--out", "two")
    alone = apis.test(config, latest_checkpoint("run"), data=apis.DataOptions(str(root)), out="one")
    assert max(alone.values()) > 0
    assert metrics("two", "test_metrics.json") == metrics("run") == alone
    one, two = ([record["file_name"] for record in metrics(out, "predictions.json")] for out in ("one", "two"))
    assert one == two
    reports = [metrics(folder, "report/report.json") for folder in ("run", "two", "work_dirs/mine")]
    for key in ("images", "threshold", "best_threshold", "classes", "confusion", "worst"):
        assert reports[0].get(key) == reports[1].get(key) == reports[2].get(key)
    assert output.count("By class") == output.count("best.pth IMAGES") == 1


@pytest.mark.slow
def test_a_fault_in_the_ranks_is_reported_once(shapes):
    torch.save({"wrong": torch.zeros(1)}, "wrong.pth")
    result = run(
        TRAIN, short_config("fpn", "mine.py"), 2, "--data-root", shapes["seg"], "--pretrained", "wrong.pth", check=False
    )
    assert result.returncode == 1
    assert result.stderr.count("not those of this backbone") == 1 and "Traceback" not in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise ZeroDivisionError('rank one broke')", "rank one broke"),
        ("runner.model.module.backbone.stem.proj.bias.data.fill_(float('nan'))", "not finite at iteration 3"),
    ],
)
def test_when_one_rank_fails_the_job_ends_with_its_error(fault, message, shapes):
    hook = (
        "class Fault(__import__('mmengine').hooks.Hook):\n def before_train_iter(self, runner, **_):\n  if "
        f"(runner.rank, runner.iter) == (1, 2): {fault}\n"
    )
    Path("fault.py").write_text("import mmengine.hooks\n" + hook)
    config = short_config("fpn", "mine.py", custom_hooks=[{"type": "fault.Fault"}])
    result = run(TRAIN, config, 2, "--data-root", shapes["seg"], check=False, PYTHONPATH=f"{ROOT}:{Path.cwd()}")
    assert result.returncode == 1 and message in result.stderr


@pytest.mark.slow
def test_two_nodes_equal_two_processes(shapes):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        nodes = {"NNODES": 2, "MASTER_ADDR": "127.0.0.1", "PORT": probe.getsockname()[1], "OMP_NUM_THREADS": 1}
    config, flags = os.path.abspath(short_config("retinanet", "mine.py")), ["--data-root", shapes["det"], "--work-dir"]
    os.mkdir("elsewhere")  # Machines share the work directory, but not the current one.
    with started(TRAIN, config, 1, *flags, "../nodes", cwd="elsewhere", NODE_RANK=1, **nodes) as second:
        run(TRAIN, config, 1, *flags, "nodes", NODE_RANK=0, **nodes)
        assert second.wait(60) == 0
    run(TRAIN, config, 2, *flags, "one_node", OMP_NUM_THREADS=1)
    assert metrics("nodes") == metrics("one_node")
    assert same_weights(latest_checkpoint("nodes"), latest_checkpoint("one_node"))


@pytest.mark.slow
def test_kills_at_random_moments_lose_nothing(shapes):
    """KILLS=20 makes this the long version."""
    kills, draw = int(os.environ.get("KILLS", 3)), random.Random(0)
    options = {
        "train_cfg.max_iters": 20 * kills,
        "default_hooks.checkpoint": {"interval": 1, "max_keep_ckpts": 1},
        "train_dataloader.num_workers": 1,
    }
    command = [
        TRAIN,
        short_config("fpn", "mine.py", **options),
        2,
        "--data-root",
        shapes["seg"],
        "--resume",
        "--work-dir",
    ]
    saved = 0
    for kill in range(kills):
        before = latest_checkpoint("killed")
        with started(*command, "killed") as job:
            wait_for(lambda before=before: latest_checkpoint("killed") != before, job)
            time.sleep(draw.uniform(0, 0.4))
            family = [job.pid, *descendants(job.pid)]
            # In turn: a preemption, which signals everything; the launcher killed; one rank killed.
            victims, number = [(family, signal.SIGTERM), (family[:1], signal.SIGKILL), (family[1:2], signal.SIGKILL)][
                kill % 3
            ]
            for victim in victims:
                with contextlib.suppress(ProcessLookupError):  # mmengine starts short-lived helpers as it saves.
                    os.kill(victim, number)
            assert job.wait(100) != 0
        if number == signal.SIGTERM:
            assert job.returncode == 143
            reached = read_checkpoint(latest_checkpoint("killed"))["meta"]["iter"]
            assert f"Stopped, and saved at iteration {reached}." in Path("log").read_text()
            assert "Traceback" not in Path("log").read_text()
        Path("log").unlink()
        assert saved < (saved := read_checkpoint(latest_checkpoint("killed"))["meta"]["iter"])
    for work_dir in ("killed", "unbroken"):
        run(*command, work_dir)
    assert same_weights(latest_checkpoint("killed"), latest_checkpoint("unbroken"))


def test_slurm_starts_one_launcher_on_each_node(tmp_path):
    programs = {
        "srun": 'echo "$@" > srun_arguments; while [[ $1 == -* ]]; do shift; done; exec "$@"',
        "scontrol": "printf 'first\\nsecond\\n'",
        "python": 'printf "%s\\n" "$NNODES $NODE_RANK $MASTER_ADDR $PORT" "${@:2}"; exit 3',
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHON": tmp_path / "python", "GPUS": 16}
    variables |= {"SLURM_NODEID": 1, "SLURM_JOB_ID": 7}
    result = run(
        ROOT / "tools/slurm_train.sh", "gpu", "job", "my config.py", "$(dir)", "--amp", check=False, **variables
    )
    assert result.stdout.splitlines() == [
        "2 1 first 20007",
        "my config.py",
        "--nproc",
        "8",
        "--work-dir",
        "$(dir)",
        "--amp",
    ]
    assert result.returncode == 3
    assert "--nodes=2 --ntasks-per-node=1 --gres=gpu:8" in Path("srun_arguments").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("nohup", [False, True])
def test_a_closed_terminal_saves_and_under_nohup_the_run_goes_on(nohup, shapes):
    options = {"train_cfg.max_iters": 150, "default_hooks.checkpoint.interval": 10, "train_dataloader.num_workers": 1}
    command = [TRAIN, short_config("fpn", "mine.py", **options), 2, "--data-root", shapes["seg"], "--work-dir", "run"]
    with started("env", "--ignore-signal=HUP" if nohup else "--default-signal=HUP", *command) as job:
        wait_for(lambda: latest_checkpoint("run"), job)
        for _ in range(2):  # The terminal and the shell each send one.
            job.send_signal(signal.SIGHUP)
            time.sleep(0.02)
        assert job.wait(200) == (0 if nohup else 129)
    reached = read_checkpoint(latest_checkpoint("run"))["meta"]["iter"]
    assert reached == 150 if nohup else f"saved at iteration {reached}." in Path("log").read_text()
    assert "Traceback" not in Path("log").read_text()
