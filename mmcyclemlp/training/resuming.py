"""Continue a checkpoint's run as that run, unless the user says otherwise, and refuse what would spoil it."""

from dataclasses import dataclass
from typing import Any

from ..checkpoints import read_checkpoint
from ..compat.config import Config
from ..config.files import length_in
from ..config.origins import CHECKPOINT, has_yours, is_yours, origin_of, written_by
from ..config.settings import kind_of, lookup, task_of
from ..config.sizes import describe_size, nominal_size, set_image_size
from ..config.stored import known_data, stored_settings
from ..data.splits import DataSet
from ..errors import InputError, first_few
from ..inference.description import adopt, adopt_model_settings
from .from_data import derives_size

_START_ANEW = "To start a new run from its weights, drop --resume and set --cfg-options load_from=FILE."
_OPTIMIZERS = ("SGD", "Adam", "AdamW", "mmcyclemlp.engine.muon.Muon")
_CONSTRUCTORS = (None, "mmcyclemlp.engine.GroupedConstructor")
_OVERRIDABLE_KEYS = (
    "train_cfg.max_epochs",
    "train_cfg.max_iters",
    "optim_wrapper.optimizer.lr",
    "global_batch_size",
    "train_dataloader.batch_size",
    "image_white_level",
)


def _is_overridden(config: Config, written: Config, key: str) -> bool:
    return is_yours(config, key) and origin_of(config, key) != origin_of(written, key)


def _training_size(config: Config) -> str:
    return describe_size(config.train_dataloader.dataset, task_of(config))[0]


def replaced_values(config: Config, written: Config, img_size: int | None) -> dict[str, Any]:
    """What the file, ``written``, says wherever a flag or ``--cfg-options`` has overridden it."""
    replaced = {key: lookup(written, key) for key in _OVERRIDABLE_KEYS if _is_overridden(config, written, key)}
    if img_size and lookup(written, "train_dataloader.dataset"):
        replaced["img_size"] = _training_size(written)
    return replaced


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

    def overrides_in_force(self, written: Config) -> dict[str, Any]:
        """The run's ``replaced_values`` that the file still has. One that was edited since outranks the run's flag."""
        replaced = lookup(self.stored, "run_record.replaced_values") or {}
        now = {key: lookup(written, key) for key in _OVERRIDABLE_KEYS}
        if lookup(written, "train_dataloader.dataset"):
            now["img_size"] = _training_size(written)
        return {key: value for key, value in replaced.items() if now.get(key) == value}

    def lend_settings(self, config: Config, written: Config, img_size: int | None, processes: int) -> None:
        """Give ``config`` the run's values wherever the user has set none, or the run's flags overrode them."""
        in_force = self.overrides_in_force(written)
        for key in _OVERRIDABLE_KEYS:
            if key in in_force and not _is_overridden(config, written, key):
                with written_by(CHECKPOINT):
                    config.merge_from_dict({key: lookup(self.stored, key)})
        if self.seed is not None:  # The samplers take it before mmengine would restore it.
            config.merge_from_dict({"randomness.seed": self.seed})
        if length := length_in(config.train_cfg):
            adopt(config.train_cfg, self.stored.get("train_cfg"), [length.key])
        self._lend_optimizer(config.optim_wrapper)
        adopt(config.optim_wrapper.get("optimizer"), lookup(self.stored, "optim_wrapper.optimizer"), ["lr"])
        adopt(config.train_dataloader, self.stored.get("train_dataloader"), ["batch_size"])
        if self.stored.get("micro_batches") and not is_yours(config, "global_batch_size"):
            with written_by(CHECKPOINT):
                config.global_batch_size = self.global_batch(processes)
        size = lookup(self.stored, "run_record.img_size")
        is_as_then = "img_size" in in_force and in_force["img_size"] == _training_size(config)
        if size and not img_size and (is_as_then or not has_yours(lookup(config, "train_dataloader.dataset.pipeline"))):
            set_image_size(config, size, CHECKPOINT)
        if derives_size(config):  # Edited labels might ask for another.
            size = nominal_size(lookup(self.stored, "train_dataloader.dataset"), task_of(config))
            if size:
                set_image_size(config, size, CHECKPOINT)
        adopt_model_settings(config, self.stored)

    def _lend_optimizer(self, wrapper: Any) -> None:
        """The saved state suits only the run's own kind of optimizer, though a recipe may have changed since."""
        then: Any = self.stored.get("optim_wrapper")
        kind, optimizer = lookup(then, "optimizer.type"), wrapper.get("optimizer")
        if not (kind and optimizer) or kind_of(then["optimizer"]) == kind_of(optimizer):
            return
        is_known = kind in _OPTIMIZERS and then.get("constructor") in _CONSTRUCTORS  # Other names could run code.
        if is_yours(optimizer, "type") or not is_known:
            raise InputError(f"{self.source} was trained with {kind}, not {optimizer.type}. {_START_ANEW}")
        with written_by(CHECKPOINT):
            for key in [key for key in optimizer if not is_yours(optimizer, key)]:
                del optimizer[key]
            optimizer.update({key: value for key, value in then["optimizer"].items() if key not in optimizer})
            for key in ("constructor", "paramwise_cfg", "clip_grad"):
                if not (is_yours(wrapper, key) or has_yours(wrapper.get(key))):
                    wrapper.pop(key, None)
                    wrapper.update({key: then[key]} if then.get(key) else {})

    def require_same_backbone(self, config: Config) -> None:
        then = lookup(self.stored, "model.backbone")
        if kind_of(then) == "CycleMLP" != kind_of(config.model.backbone):
            raise InputError(
                f"{self.source} has a CycleMLP backbone, and {config.filename} has not. Give --backbone "
                f"{then.get('arch', 'b2')} again, or resume with the config in the work directory."
            )

    def require_same_data(self, data: DataSet) -> None:
        then, now = list(self.known.get("classes") or ()), data.metainfo["classes"]
        if then and then != now:
            raise InputError(
                f"{self.source} was trained on the classes {first_few(then)}, not {first_few(now)}. {_START_ANEW}"
            )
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
