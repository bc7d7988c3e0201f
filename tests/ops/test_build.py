import json

import pytest

from mmcyclemlp.ops.cpu import build

from ..helpers import ROOT, run

_SHIFT = """
import torch
from mmcyclemlp import ops
for _ in range(2):
    out = ops.cycle_shift(torch.ones(1, 1, 1, 2), torch.tensor([[0, 1]]))
print(ops.backend_for(out), out.flatten().tolist())
"""


def test_without_a_compiler_the_reference_runs_and_one_line_says_why(tmp_path):
    result = run("python", "-c", _SHIFT, CXX="no-such-compiler", MMCYCLEMLP_CACHE=tmp_path)
    assert result.stdout == "reference [1.0, 0.0]\n"
    assert result.stderr.count("no C++ compiler") == 1


def test_a_failed_build_leaves_no_library_and_does_not_block_the_next(tmp_path, monkeypatch):
    compiler = tmp_path / "compiler"
    compiler.write_text('#!/bin/sh\nfor last; do :; done\necho half > "${last#-o}"\n[ -e "$0.works" ] || kill -9 $$\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("MMCYCLEMLP_CACHE", str(tmp_path / "cache"))
    with pytest.raises(build.BuildError, match="its output is in"):
        build.build()
    assert not build.library_path().exists()
    compiler.with_suffix(".works").touch()
    assert build.build().read_text() == "half\n"


def test_the_cache_tells_processors_apart(monkeypatch):
    paths = set()
    for capability in ("DEFAULT", "AVX2", "AVX512"):
        monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda name=capability: name)
        paths.add(build.library_path())
    assert len(paths) == 3


@pytest.mark.slow
def test_the_kernels_work_without_vector_instructions(tmp_path):
    check = "from mmcyclemlp.ops import backend, diagnostics as d\nwith backend('cpp'): print(d.largest_error('cpu'))"
    assert 0 < float(run("python", "-c", check, ATEN_CPU_CAPABILITY="default", MMCYCLEMLP_CACHE=tmp_path).stdout) < 1e-4


def test_triton_kernels_compile_for_ampere_and_hopper(tmp_path):
    result = run("python", ROOT / "tests/ops/compile_triton.py", TRITON_INTERPRET=None, TRITON_CACHE_DIR=tmp_path)
    found = json.loads(result.stdout)
    names = {"norm", "finish", "norm_backward", "spread", "collect", "gelu", "gated_weights_backward", "focal_loss"}
    assert {code["kernel"] for code in found} == names
    for code in found:
        assert code["registers"] <= 96 and not (code["spilled"] or code["forbidden"] or code["lanes_along_pixels"]), (
            code
        )


def test_a_truncated_library_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("MMCYCLEMLP_CACHE", str(tmp_path))
    monkeypatch.setattr(build, "_compile", lambda compiler, output: output.write_text("a whole library"))
    build.build().write_text("a who")
    assert build.build().read_text() == "a whole library"
