"""Which route a block takes, and that the route's kernels are the ones that run."""

import contextlib

import pytest
import torch
from torch import nn

from mmcyclemlp import ops
from mmcyclemlp.compat import torch_internals
from mmcyclemlp.models import CycleMLP
from mmcyclemlp.ops import heads
from mmcyclemlp.ops.cpu import panels

from ..helpers import run

DEFAULT = "cpp", "the default on cpu"
PANELS = {"panel_mixer", "panel_mlp"}
MODES = {
    "training": (True, False, PANELS | {"panel_mlp_backward"}),
    "inference": (False, False, PANELS),
    "inference under autocast": (False, True, PANELS),
    "training under autocast": (True, True, PANELS | {"panel_mlp_backward"}),
}


@pytest.fixture
def block():
    return CycleMLP({"depths": (1,), "channels": (16,)}, out_indices=0).stages[0].blocks[0]


def kernels_run_by(block, training=False, autocast=False):
    ops.default_backend("cpu")  # Its first call tries a kernel out.
    with torch.profiler.profile() as profile, torch.set_grad_enabled(training):
        with torch.autocast("cpu", enabled=autocast):
            out = block(torch.randn(4, 32, 32, 16))
        if training:
            out.sum().backward()
    names = [event.name.split("::") for event in profile.events()]
    return {name[1] for name in names if name[0] == "mmcyclemlp_cpp"}


@pytest.mark.skipif(not panels.size(), reason="this needs oneDNN on x86")
@pytest.mark.parametrize("mode", MODES)
def test_a_block_runs_on_the_kernels(mode, block):
    training, autocast, expected = MODES[mode]
    with torch.set_grad_enabled(training), torch.autocast("cpu", enabled=autocast):
        assert ops.routes_in(block) == {DEFAULT: 2}
    assert expected <= kernels_run_by(block.train(training), training, autocast)


@pytest.mark.skipif(not panels.size(), reason="this needs oneDNN on x86")
def test_a_hook_moves_only_its_own_half_to_the_modules(block):
    with block.mlp.fc2.register_forward_hook(lambda *_: None):
        assert ops.routes_in(block) == {DEFAULT: 1, ("modules", "a Linear is hooked"): 1}
        assert kernels_run_by(block) & PANELS == {"panel_mixer"}
    assert ops.routes_in(block) == {DEFAULT: 2}


def test_a_layer_of_another_kind_is_named(block):
    block.mlp.act = nn.ReLU()
    chosen = ops.route(torch.zeros(1), norm=block.norm2, mlp=block.mlp)
    assert (chosen.name, chosen.reason) == ("modules", "the kernels have no ReLU in that place")


@pytest.mark.parametrize(("backend", "name"), [("reference", "modules"), ("triton", "triton")])
def test_a_forced_back_end_sets_the_route(backend, name, block):
    with ops.backend(backend):
        assert ops.routes_in(block) == {(name, "ops.backend asks for it"): 2}


def test_the_modules_run_no_kernel(block):
    with ops.backend("reference"):
        assert not kernels_run_by(block, training=True)


def test_a_torch_without_a_private_name_gets_the_modules_and_a_log_line(block, monkeypatch, caplog):
    x = torch.randn(2, 9, 9, 16)
    expected = block(x)
    with contextlib.ExitStack() as stack:
        stack.callback(ops.default_backend.cache_clear)
        monkeypatch.delattr(torch._C, "_len_torch_dispatch_stack")
        monkeypatch.setattr(torch_internals, "MISSING", torch_internals.find_missing())
        ops.default_backend.cache_clear()
        torch.testing.assert_close(block(x), expected)
        assert [name for name, _ in ops.routes_in(block)] == ["modules"]
    assert caplog.text.count("has no torch._C._len_torch_dispatch_stack") == 1


_MAPS_A_LARGE_BLOCK = """
import ctypes, torch
from mmcyclemlp import ops
assert ops.default_backend("cpu")[0] == "cpp"
class Info(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped_bytes f g h i j".split()]
info = ctypes.CDLL(None).mallinfo2
info.restype = Info
before, tensor = info().mapped_bytes, torch.empty(25 << 20, dtype=torch.uint8)
print(info().mapped_bytes - before >= tensor.numel())
"""


def test_freed_memory_is_reused_only_inside_the_block():
    def is_reused():
        torch.empty(41 << 20, dtype=torch.uint8).fill_(7)
        return bool(torch.empty(40 << 20, dtype=torch.uint8)[1 << 20] == 7)

    with heads.recycling(torch.zeros(1)):
        assert is_reused()
        survivor = torch.ones(1 << 20).to_mkldnn()  # oneDNN frees by pointer alone.
    assert survivor.to_dense().sum() == 1 << 20
    del survivor
    assert not torch.ops.mmcyclemlp_cpp.recycle_tensors(False)


def test_loading_the_kernels_leaves_the_allocator_alone():
    """By default, glibc maps a block of this size instead of taking it from the heap."""
    assert run("python", "-c", _MAPS_A_LARGE_BLOCK).stdout == "True\n"
