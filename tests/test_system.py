import platform
import subprocess
import sys

import pytest

from .helpers import run

_FAULTS_ON_REUSE = """
import os, resource, sys
from mmcyclemlp import system
if sys.argv[1] == "True":
    system.set_up_process()
system.keep_freed_memory()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * (200 << 20)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before, flush=True)
if not os.fork():
    print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="this sets up glibc's allocator")
@pytest.mark.parametrize("ours", [True, False])
def test_only_our_own_processes_keep_freed_memory_and_no_worker_does(ours):
    faults, forked_size = map(int, subprocess.check_output([sys.executable, "-c", _FAULTS_ON_REUSE, str(ours)]).split())
    assert forked_size < 100 << 20
    assert (faults < 50) == ours


@pytest.mark.parametrize(
    ("given", "cores", "expected"),
    [({}, 2, "1000"), ({}, 64, None), ({"GOMP_SPINCOUNT": "7"}, 2, "7"), ({"OMP_WAIT_POLICY": "active"}, 2, None)],
)
def test_threads_spin_briefly_on_small_machines_unless_the_user_says_otherwise(given, cores, expected):
    program = (
        f"import os; from mmcyclemlp import system; system.cores = lambda: {cores}; "
        "system.set_up_process(); print(os.environ.get('GOMP_SPINCOUNT'))"
    )
    assert run("python", "-c", program, **{"GOMP_SPINCOUNT": None} | given).stdout == f"{expected}\n"
