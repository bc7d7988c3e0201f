"""Keep the weights of the best validation as ``best.pth``."""

import math
from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook

from ..checkpoints import BEST_NAME, latest_checkpoint, read_checkpoint
from ..config.settings import lookup
from ..errors import InputError
from ..results.tables import why_unmeasured
from .hooks import SafeCheckpointHook, hook_of

_HEADLINES = ("segm_mAP", "bbox_mAP", "mAP", "mIoU", "mDice", "mFscore", "top1")


def _headline(saver: SafeCheckpointHook, metrics: dict[str, Any]) -> tuple[str, str] | None:
    """The metric that decides, and whether ``greater`` or ``less`` is better. For unknown ones, it is not guessed."""
    if saver.save_best and saver.key_indicators[0] in metrics:
        return saver.key_indicators[0], saver.rules[0]
    names = (name for headline in _HEADLINES for name in metrics if name.rpartition("/")[2] == headline)
    return next(((name, "greater") for name in names), None)


class BestHook(Hook):
    """``record`` says what ``best.pth`` scored and when. It is kept in that file, so no kill can part the two."""

    priority = 95  # After the checkpoint hook, and so after an EMA has put the trained weights back.
    record: dict[str, Any] | None = None
    path: Path | None = None

    @master_only
    def before_train(self, runner: Any) -> None:
        if saver := hook_of(runner, SafeCheckpointHook):
            self.path = Path(saver.out_dir, BEST_NAME)
            try:
                self.record = lookup(read_checkpoint(self.path), "meta.best") if runner.resumed_meta else None
            except InputError:  # There is none yet, or it is not ours.
                self.record = None

    def _set_aside(self, runner: Any, path: Path) -> None:
        names = (path.with_name(f"best_earlier_{number}.pth") for number in range(1, 1 << 20))
        kept = path.rename(next(name for name in names if not name.exists()))
        runner.logger.info(f"{path} has no score that compares with this validation's, so it is now {kept.name}")

    @master_only
    def after_val_epoch(self, runner: Any, metrics: dict[str, Any] | None = None) -> None:
        saver = hook_of(runner, SafeCheckpointHook)
        if not (self.path and saver and metrics and (headline := _headline(saver, metrics))):
            return
        (name, rule), value = headline, float(metrics[headline[0]])
        if not math.isfinite(value) or why_unmeasured(name, value):
            return
        contest = {"metric": name, "rule": rule, "images": lookup(runner.cfg, "run_record.data.validated_on")}
        if self.record and contest.items() <= self.record.items() and self.path.exists():
            if saver.rule_map[rule](self.record["value"], value):  # Of equals, the later has trained for longer.
                return
        elif self.path.exists():
            self._set_aside(runner, self.path)
        if latest_checkpoint(runner.work_dir) is None:  # Or `--resume` would take best.pth for another run's.
            saver.save_after_validation(runner)
        place = {"epoch": runner.epoch, "iter": runner.iter}
        record = contest | place | {"value": value}
        runner.save_checkpoint(
            str(self.path.parent),
            BEST_NAME,
            save_optimizer=False,
            save_param_scheduler=False,
            meta=place | {"best": record},
        )
        self.record = record

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        # `state_dict` is the average that was validated. Only training needs the rest.
        if "best" in checkpoint["meta"]:
            checkpoint.pop("ema_state_dict", None)
