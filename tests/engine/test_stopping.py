"""No finished update is lost: to signals, overflows or a full disk."""

import errno
import os
import signal
from pathlib import Path

import pytest
import torch
from mmengine.optim import OptimWrapper

from mmcyclemlp import InputError, apis, ops
from mmcyclemlp.checkpoints import latest_checkpoint, read_checkpoint
from mmcyclemlp.data import transforms

from .test_training import crash, same_weights, terminate

ACCUMULATED = {"global_batch_size": 8, "train_dataloader.batch_size": 2, "train_cfg.max_iters": 4}


def after_passes(count, action, seen):
    """An action for ``At`` that signals during the ``count``-th forward pass from then on."""

    def note(*_):
        seen.append(None)
        if len(seen) == count:
            action(None)

    return lambda runner: runner.model.backbone.register_forward_hook(note)


def test_an_unfinished_update_is_dropped_and_resuming_stays_exact(train):
    passes = []
    with pytest.raises(SystemExit, match="143"):
        train("fpn", options=ACCUMULATED, at={2: after_passes(2, terminate, passes)})
    assert len(passes) == 2 and latest_checkpoint("run").endswith("interrupted_iter_2.pth")
    train("fpn", options=ACCUMULATED, resume=True)
    train("fpn", "unbroken", ACCUMULATED)
    assert same_weights(latest_checkpoint("run"), latest_checkpoint("unbroken"))


def test_a_signal_does_not_wait_for_an_accumulated_batch_to_load(train, monkeypatch):
    reads, read = [], transforms.read_image

    def counted(path, **options):
        reads.append(path)
        if len(reads) == 11:
            terminate(None)
        return read(path, **options)

    monkeypatch.setattr(transforms, "read_image", counted)
    with pytest.raises(SystemExit, match="143"):
        train("fpn", options=ACCUMULATED)
    assert len(reads) == 11 and latest_checkpoint("run").endswith("interrupted_iter_1.pth")


def test_a_signal_in_validation_saves_the_trained_weights_not_their_average(train):
    options, passes = (
        {"default_hooks.checkpoint": {"interval": 9, "save_best": None}, "val_dataloader.batch_size": 2},
        [],
    )
    with pytest.raises(SystemExit, match="143"):
        train("t2t_vit", options=options, at={5: after_passes(2, terminate, passes)})
    assert len(passes) == 2 and latest_checkpoint("run").endswith("interrupted_iter_6.pth")
    train("t2t_vit", options=options, resume=True)
    train("t2t_vit", "unbroken", options)
    assert same_weights(latest_checkpoint("run"), latest_checkpoint("unbroken"))


@pytest.mark.parametrize("nohup", [False, True])
def test_a_hangup_saves_unless_it_is_ignored(nohup, train):
    hang_up = {2: lambda _: os.kill(os.getpid(), signal.SIGHUP)}
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else lambda *_: pytest.fail("not handled"))
    try:
        if nohup:
            train("fpn", at=hang_up)
        else:
            with pytest.raises(SystemExit, match="129"):
                train("fpn", at=hang_up)
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert Path(latest_checkpoint("run")).name == ("iter_6.pth" if nohup else "interrupted_iter_3.pth")


def test_resuming_keeps_the_runs_settings_and_obeys_a_new_rate(shapes):
    def run(**flags):
        apis.train("demo_seg", work_dir="run", data=apis.DataOptions(str(shapes["seg"])), resume=True, **flags)
        checkpoint = read_checkpoint(latest_checkpoint("run"))
        size = apis.load_config("run/demo_seg.py").train_dataloader.dataset.pipeline[2].scale
        return checkpoint["meta"]["iter"], checkpoint["optimizer"]["param_groups"][0]["initial_lr"], size

    assert run(epochs=1, batch_size=8, lr=0.01, img_size=32) == run() == (2, 0.01, (32, 32))
    assert run(epochs=2) == (4, 0.01, (32, 32))
    assert run(epochs=3, lr=0.02) == (6, 0.02, (32, 32))


def test_a_new_rate_alone_is_obeyed_on_resuming(train):
    with pytest.raises(SystemExit):
        train("fpn", at={2: terminate})
    rates = []
    note = {3: lambda runner: rates.extend(runner.optim_wrapper.get_lr()["lr"])}
    train("fpn", options={"optim_wrapper.optimizer.lr": 0.02}, resume=True, at=note)
    assert rates == pytest.approx([0.02 * (1 - 3 / 5) ** 0.9])


class ScaledOptimWrapper(OptimWrapper):
    """A loss scaler, as float16 has on a GPU."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.loss_scaler = torch.amp.GradScaler("cpu")

    def backward(self, loss):
        super().backward(self.loss_scaler.scale(loss))

    def step(self):
        self.loss_scaler.step(self.optimizer)
        self.loss_scaler.update()


def overflow(updates):
    def action(runner):
        end = runner.iter + updates
        runner.model.neck.register_forward_hook(lambda *a: [x * torch.inf for x in a[2]] if runner.iter < end else None)

    return action


def test_an_overflow_that_the_scaler_skipped_ends_the_run_only_if_it_persists(train):
    options = {"optim_wrapper.type": f"{__name__}.ScaledOptimWrapper", "train_cfg.max_iters": 30}
    assert train("fpn", options=options, at={2: overflow(3)}, device="cpu")["aAcc"] > 0
    assert all(value.isfinite().all() for value in read_checkpoint(latest_checkpoint("run"))["state_dict"].values())
    with pytest.raises(InputError, match="not finite at iteration 27"):
        train("fpn", "persists", options, at={2: overflow(99)}, device="cpu")


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="tools/check_gpu.sh trains on the GPU itself")
@pytest.mark.parametrize("family", ["retinanet", "mask_rcnn", "fpn", "cyclemlp", "t2t_vit"])
def test_scaled_steps_on_the_triton_route_have_the_references_losses(family, train):
    losses = {}
    for backend in ("triton", "reference"):

        def stop(runner, backend=backend):
            losses[backend] = runner.message_hub.get_scalar("train/loss").data[0].tolist()
            raise KeyboardInterrupt

        options = {"optim_wrapper.type": f"{__name__}.ScaledOptimWrapper", "global_batch_size": 2}
        with ops.backend(backend), pytest.raises(KeyboardInterrupt):
            train(family, backend, options, at={3: stop})
    assert len(losses["triton"]) == 3 and losses["triton"] == pytest.approx(losses["reference"], rel=2e-3)


def test_a_full_disk_at_the_start_is_a_message(train, monkeypatch):
    def full(path, *args, **kwargs):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

    monkeypatch.setattr("mmengine.mkdir_or_exist", full)
    with pytest.raises(InputError, match=r"run.*No space left"):
        train("fpn")


def test_a_checkpoint_saved_by_iteration_resumes_in_the_middle_of_its_epoch(train, trained):
    options = {"default_hooks.checkpoint": {"by_epoch": False, "interval": 11}}
    with pytest.raises(KeyboardInterrupt):
        train("retinanet", options=options, at={12: crash})
    train("retinanet", options=options, resume=True)
    assert same_weights(latest_checkpoint("run"), trained("retinanet").checkpoint)
