"""Continue a checkpoint's run as that run, unless the user says otherwise, and refuse what would spoil it."""

from dataclasses import dataclass
from typing import Any

from ..checkpoints import read_checkpoint
from ..compat.config import Config
from ..config.files import length_in
from ..config.origins import CHECKPOINT, has_yours, is_yours, written_by
from ..config.settings import lookup
from ..config.sizes import set_image_size
from ..config.stored import known_data, stored_settings
from ..data.splits import DataSet
from ..errors import InputError, some
from ..inference.description import adopt, adopt_model_settings

_START_ANEW = "To start a new run from its weights, drop --resume and set --cfg-options load_from=FILE."


@dataclass
class EarlierRun:
    """What a checkpoint says of its run."""

    source: str
    seed: int | None
    stored: dict[str, Any]
    known: dict[str, Any]

    @classmethod
    def read(cls, source: str) -> "EarlierRun":
        checkpoint = read_checkpoint(source)
        stored, meta = stored_settings(checkpoint), checkpoint.get("meta") or {}
        return cls(source, meta.get("seed"), stored, known_data(meta.get("dataset_meta") or {}, stored))

    def global_batch(self, processes: int) -> int | None:
        if recorded := lookup(self.stored, "run_record.global_batch_size"):
            return recorded
        # Format 1 holds the batch that was aimed at, and each process's part, but not the number of processes.
        target, passes = self.stored.get("global_batch_size"), self.stored.get("micro_batches")
        if not (target and passes):
            return None
        at_once = processes * self.stored["train_dataloader"]["batch_size"]
        return at_once * passes if passes == max(1, round(target / at_once)) else target

    def lend_settings(self, config: Config, processes: int) -> None:
        """Give ``config`` the run's values wherever the user has set none."""
        if self.seed is not None:  # The samplers take it before mmengine would restore it.
            config.merge_from_dict({"randomness.seed": self.seed})
        if length := length_in(config.train_cfg):
            adopt(config.train_cfg, self.stored.get("train_cfg"), [length.key])
        adopt(config.optim_wrapper.get("optimizer"), lookup(self.stored, "optim_wrapper.optimizer"), ["lr"])
        adopt(config.train_dataloader, self.stored.get("train_dataloader"), ["batch_size"])
        adopt_model_settings(config, self.stored)
        if self.stored.get("micro_batches") and not is_yours(config, "global_batch_size"):
            with written_by(CHECKPOINT):
                config.global_batch_size = self.global_batch(processes)
        size = lookup(self.stored, "run_record.img_size")
        if size and not has_yours(lookup(config, "train_dataloader.dataset.pipeline")):
            set_image_size(config, size, CHECKPOINT)

    def require_same_data(self, data: DataSet) -> None:
        then, now = list(self.known.get("classes") or ()), data.metainfo["classes"]
        if then and then != now:
            raise InputError(f"{self.source} was trained on the classes {some(then)}, not {some(now)}. {_START_ANEW}")
        if self.known.get("trained_on", data.trained_on) != data.trained_on:
            raise InputError(f"{self.source} was trained on other images than these. {_START_ANEW}")

    def require_same_batch(self, total: int, processes: int) -> None:
        if (then := self.global_batch(processes)) not in (None, total):
            raise InputError(
                f"{self.source} was trained with a global batch of {then}, but this run would have {total}. Resume "
                f"with --batch-size {then} on a number of processes that divides it. {_START_ANEW}"
            )

    def has_other_schedule_than(self, config: Config) -> bool:
        """Whether the user has changed what the optimizer's saved state would otherwise bring back."""
        now = config.to_dict()
        keys = ["optim_wrapper.optimizer", "optim_wrapper.paramwise_cfg"]
        keys += ["param_scheduler"] * has_yours(config.get("param_scheduler"))
        return bool(self.stored) and any(lookup(now, key) != lookup(self.stored, key) for key in keys)
