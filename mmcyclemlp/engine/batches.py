"""Training batches that depend on the seed and the iteration alone, so that a run can resume anywhere."""

import functools
import itertools
import os
import random
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from mmengine.dist import get_rank
from torch.utils.data import DataLoader

from ..system import STOP_SIGNALS


def reseed(*key: int) -> None:
    """Seed Python, NumPy and torch from a few non-negative numbers."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class _Batch(list[int]):
    key: tuple[int, ...]


class SeekableBatches:
    """A batch sampler that can start in the middle, skipping indices rather than images."""

    def __init__(self, batches: Any, seed: int, endless: bool) -> None:
        self.batches, self.sampler, self.seed, self.endless = batches, batches.sampler, seed, endless
        self.iteration = self.skip = 0

    def __len__(self) -> int:
        return len(self.batches)

    def _epochs(self) -> Iterator[list[int]]:
        for epoch in itertools.count():
            if hasattr(self.sampler, "set_epoch"):
                self.sampler.set_epoch(epoch)
            yield from self.batches

    def __iter__(self) -> Iterator[_Batch]:
        remaining = itertools.islice(self._epochs() if self.endless else self.batches, self.skip, None)
        for iteration, indices in enumerate(remaining, self.iteration):
            batch = _Batch(indices)
            batch.key = (self.seed, get_rank(), iteration, 0)
            yield batch


def _fetch(dataset: Any, batch: list[int]) -> list[Any]:
    if isinstance(batch, _Batch):
        reseed(*batch.key)
    return [dataset[index] for index in batch]


def _exit_when_parent_says() -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
        pass
    os._exit(0)


def start_worker(initialise: Callable[[int], None] | None, worker_id: int) -> None:
    """Schedulers, terminals and Ctrl-C signal every process of a job. A loader must last until the run has saved."""
    for number in set(STOP_SIGNALS) - {signal.SIGTERM}:
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_exit_when_parent_says, daemon=True).start()
    if initialise is not None:
        initialise(worker_id)


def seekable(loader: DataLoader, seed: int, endless: bool) -> DataLoader:
    """The same loader on ``SeekableBatches``, with each batch's augmentation seeded by its iteration."""
    loader.dataset.__getitems__ = functools.partial(_fetch, loader.dataset)  # type: ignore[attr-defined]
    settings = (
        "num_workers",
        "collate_fn",
        "pin_memory",
        "timeout",
        "worker_init_fn",
        "prefetch_factor",
        "persistent_workers",
    )
    batches: Any = SeekableBatches(loader.batch_sampler, seed, endless)
    return DataLoader(loader.dataset, batch_sampler=batches, **{name: getattr(loader, name) for name in settings})


def micro_batches(batch: dict[str, Any], count: int) -> Iterator[dict[str, Any]]:
    """Split a collated batch into ``count`` equal parts. An epoch's short last batch repeats samples."""
    if count == 1:
        yield batch
        return
    size = len(batch["inputs"])
    length = -(-size // count)
    for part in range(count):
        picks = [(part * length + i) % size for i in range(length)]
        yield {
            key: values[picks] if isinstance(values, torch.Tensor) else [_own_copy(values[i]) for i in picks]
            for key, values in batch.items()
        }


def _own_copy(item: Any) -> Any:
    # Data preprocessors pad a sample's labels in place, and a repeated sample must not be padded twice.
    return item if isinstance(item, torch.Tensor) else item.clone()
