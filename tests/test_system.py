import platform
import subprocess
import sys

import pytest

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
