"""Run a resolved config: in this process, or under torchrun."""

import ctypes
import json
import logging
import os
import pickle
import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from ..compat.config import Config
from ..errors import InputError
from ..ops import default_backend
from ..system import STOP_SIGNALS, cores, handling, reporting_full_disk
from .execute import run_here

_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Processes:
    """How many processes to start on this machine, and where the other machines are."""

    count: int
    nodes: int = 1
    node_rank: int = 0
    master_addr: str = "127.0.0.1"
    port: int | None = None

    def __post_init__(self) -> None:
        if self.count < 1 or not 0 <= self.node_rank < self.nodes:
            raise InputError(f"Need at least one process, and NODE_RANK below NNODES; got {self}")

    def torchrun_arguments(self) -> list[str]:
        if self.nodes == 1 and self.port is None:
            meeting = ["--standalone", "--local-addr=127.0.0.1"]  # torchrun picks a free port.
        else:
            meeting = [
                f"--node-rank={self.node_rank}",
                f"--master-addr={self.master_addr}",
                f"--master-port={self.port or 29500}",
            ]
        return [f"--nnodes={self.nodes}", f"--nproc-per-node={self.count}", *meeting]

    def environment(self, device: torch.device) -> dict[str, str]:
        """Defaults for the workers' environment. On CPUs they share out the cores."""
        threads = "1" if device.type == "cuda" else str(max(1, cores() // self.count))
        threads = os.environ.get("OMP_NUM_THREADS", threads)
        loopback = {"GLOO_SOCKET_IFNAME": "lo"} if self.master_addr == "127.0.0.1" and sys.platform == "linux" else {}
        return {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, **loopback}


def world_size(processes: Processes | None, device: str | None) -> int:
    """How many processes the job has in all, also when another launcher started this one."""
    if processes is None:
        return int(os.environ.get("WORLD_SIZE", 1))
    if device is not None and ":" in str(device):
        raise InputError(f"--device {device} is one GPU. With --nproc, choose GPUs with CUDA_VISIBLE_DEVICES.")
    if device != "cpu" and 0 < (gpus := torch.cuda.device_count()) < processes.count:
        raise InputError(
            f"{processes.count} processes need {processes.count} GPUs, but {gpus} are visible. Ask for {gpus}: "
            "the recipe's batch is kept by accumulation."
        )
    return processes.count * processes.nodes


def _stop_ranks(number: int, _: object) -> None:
    """Have torchrun pass the signal on and wait. A closing terminal sends several, which must not end that wait."""
    from torch.distributed.elastic.multiprocessing.api import SignalException

    for other in STOP_SIGNALS:
        if signal.getsignal(other) is _stop_ranks:  # A second Ctrl-C kills this process, and the ranks with it.
            signal.signal(other, signal.SIG_DFL if other == number == signal.SIGINT else signal.SIG_IGN)
    raise SignalException("", sigval=signal.Signals(number))


def _run_under_torchrun(job: tuple, device: torch.device, processes: Processes) -> dict[str, Any]:
    """A failure is reported once, however many ranks met it."""
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    search_path = os.pathsep.join(
        dict.fromkeys(os.path.abspath(entry) for entry in [str(Path(__file__).parents[2]), *sys.path])
    )
    variables = {**processes.environment(device), **os.environ, "PYTHONPATH": search_path}
    for name in ("torch.distributed.elastic", "torch.distributed.elastic.agent.server.api"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with (
        reporting_full_disk(tempfile.gettempdir()),
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, variables),
        handling([*STOP_SIGNALS, signal.SIGQUIT], _stop_ranks),
    ):
        Path(folder, "job").write_bytes(pickle.dumps(job))
        # torchrun's own handler for SIGHUP would undo nohup.
        arguments = [*processes.torchrun_arguments(), "--signals-to-handle=SIGQUIT", f"--log-dir={folder}"]
        try:
            torchrun.run(torchrun.parse_args([*arguments, "-m", f"{__package__}.worker", folder]))
        except SignalException as error:
            raise SystemExit(128 + error.sigval) from None
        except ChildFailedError as error:
            if messages := sorted(Path(folder).glob("input-error-*")):
                raise InputError(messages[0].read_text(encoding="utf-8", errors="replace")) from None
            rank, failure = error.get_first_failure()
            reason = (
                failure.message["extraInfo"]["py_callstack"] if isinstance(failure.message, dict) else failure.message
            )
            if failure.exitcode - 128 not in STOP_SIGNALS:
                print(f"Rank {rank} failed with exit code {failure.exitcode}:\n{reason}", file=sys.stderr)
            raise SystemExit(failure.exitcode if failure.exitcode > 0 else 128 - failure.exitcode) from None
        return json.loads(Path(folder, "metrics").read_bytes())


def launch(config: Config, training: bool, device: torch.device, processes: Processes | None) -> dict[str, Any]:
    """Train or test, and return the metrics."""
    settings = config.to_dict()
    settings.pop("recipe", None)  # The values are settled, and a saved config must not pass for a recipe.
    settings["launcher"] = "pytorch" if processes or "LOCAL_RANK" in os.environ else "none"
    job = (settings, config.filename, training, device)
    if processes is None:
        return run_here(*job)
    if device.type == "cpu":
        default_backend("cpu")  # Compile the kernels once, before the ranks start.
    return _run_under_torchrun(job, device, processes)


def die_with_parent() -> None:
    """A killed launcher must not leave ranks behind that go on writing to the work directory."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
