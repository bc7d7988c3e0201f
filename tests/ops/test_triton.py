"""The GPU route against float64: on a GPU if there is one, and otherwise in Triton's interpreter."""

import functools

import pytest
import torch
import torchvision

from mmcyclemlp import ops
from mmcyclemlp.analysis.benchmark.launches import count_step
from mmcyclemlp.models import CycleMLP, T2TViT
from mmcyclemlp.ops import backends, heads, reference, self_check
from mmcyclemlp.ops.triton import backend as triton_ops
from mmcyclemlp.ops.triton import counting, kernels

from ..helpers import NARROW, ON_THE_GPU_IF_ANY, assert_close, randomised

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = ON_THE_GPU_IF_ANY
# Triton's interpreter computes bfloat16 wrongly.
TYPES = [torch.float64, torch.float32, torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.gpu)]
MIXERS = {
    "gated, stepsize 3": {"stepsize": 3},
    "gated, stepsize 7": {},
    "ungated": {"swin_style": True},
    "two branches": {"branches": ("height", "channel")},
}
SHAPES = {"folds": (2, 13, 11, 21), "many fold": (5, 5, 7, 8), "apart": (3, 3, 2, 70), "one pixel": (1, 1, 1, 8)}


def block_of(channels, swin_style=False, **options):
    model = CycleMLP({"depths": (1,), "channels": (channels,), "swin_style": swin_style}, out_indices=0, **options)
    return randomised(model.stages[0].blocks[0]).to(DEVICE)


def results(block, x, backend, autocast=False, second_order=False):
    x = x.detach().requires_grad_()
    leaves = [x, *(parameter for parameter in block.parameters() if parameter.requires_grad)]
    with ops.backend(backend), torch.autocast(DEVICE, torch.float16, enabled=autocast):
        out = block(x)
    upstream = torch.linspace(-1, 1, out.numel()).view(out.shape).to(out)
    grads = torch.autograd.grad(out, leaves, upstream, create_graph=second_order)
    return [out, *(torch.autograd.grad(grads[0].square().sum(), leaves[:3]) if second_order else grads)]


def with_fixed_drops(block, rate):
    block.drop_path.rate = rate
    block.drop_path.draw = lambda x: (torch.arange(len(x)) != 1).to(x)
    return block.train()


@pytest.mark.parametrize("rate", [0, 0.3])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("mixer", MIXERS)
def test_a_block_and_all_its_gradients(mixer, shape, rate):
    x = torch.randn(SHAPES[shape], device=DEVICE)
    block = with_fixed_drops(block_of(x.shape[3], **MIXERS[mixer]), rate)
    found = results(block, x, "triton")
    with torch.no_grad(), ops.backend("triton"):
        assert torch.equal(block(x), found[0])
    for a, b in zip(found, results(block.double(), x.double(), "reference"), strict=True):
        assert_close(a, b, 1e-4)


@pytest.mark.parametrize("shape", ["folds", "apart"])
@pytest.mark.parametrize("stream", [torch.float16, torch.float32])
@pytest.mark.parametrize("mixer", ["gated, stepsize 3", "ungated"])
def test_mixed_precision(mixer, stream, shape):
    x = torch.randn(SHAPES[shape], device=DEVICE).to(stream)
    block = with_fixed_drops(block_of(x.shape[3], **MIXERS[mixer]), 0.3)
    found = results(block, x, "triton", autocast=True)
    assert found[0].dtype == stream
    for a, b in zip(found, results(block.double(), x.double(), "reference"), strict=True):
        assert (a - b).norm() < 0.02 * b.norm()


@pytest.mark.parametrize("change", ["frozen", "hooked drop path", "second order", "no projection bias"])
def test_unusual_uses(change):
    x, block = torch.randn(SHAPES["folds"], device=DEVICE), with_fixed_drops(block_of(21), 0.3)
    block.requires_grad_(change != "frozen")
    if change == "hooked drop path":
        block.drop_path.register_forward_hook(lambda *_: None)
    if change == "no projection bias":
        block.mixer.proj.bias = None
    run = functools.partial(results, second_order=change == "second order")
    for a, b in zip(run(block, x, "triton"), run(block.double(), x.double(), "reference"), strict=True):
        assert_close(a, b, 1e-4)


def test_a_small_bias_survives_a_large_half_precision_stream():
    block, x = block_of(16).requires_grad_(False), (200 + 30 * torch.randn(4, 24, 24, 16, device=DEVICE)).half()
    means = []
    for bias in (0, 0.02):  # Less than half a step of x.
        block.mlp.fc2.bias.fill_(bias)
        with ops.backend("triton"), torch.autocast(DEVICE, torch.float16):
            means.append(float(block(x).double().mean()))
    assert means[1] - means[0] == pytest.approx(0.02, rel=0.1)


def test_a_shift_by_any_offsets_and_its_gradient():
    x = torch.randn(2, 70, 9, 17, device=DEVICE, requires_grad=True)
    offsets = torch.randint(-20, 20, (70, 2), device=DEVICE).index_fill_(0, torch.tensor(3, device=DEVICE), 1 << 32)
    found = []
    for backend in ("triton", "reference"):
        with ops.backend(backend):
            out = ops.cycle_shift(x, offsets).mul_(2)
        found.append([out, *torch.autograd.grad(out.square().sum(), x)])
    assert all(map(torch.equal, *found))


def test_a_norm_of_another_width_is_refused():
    with ops.backend("triton"), pytest.raises(RuntimeError, match="of 4 channels"):
        ops.layer_norm(torch.ones(2, 8, device=DEVICE), torch.nn.LayerNorm(4, device=DEVICE))


def test_t2t_vit():
    model = T2TViT({"channels": 24, "depth": 1, "heads": 2}, img_size=32).to(DEVICE).eval()
    x = torch.randn(2, 3, 32, 32, device=DEVICE)
    last = torch.nn.Sequential(model)
    last.register_forward_hook(lambda *arguments: arguments[2][0])
    for a, b in zip(results(last, x, "triton"), results(last.double(), x.double(), "reference"), strict=True):
        assert (a - b).norm() <= 1e-3 * b.norm() + 1e-7


@pytest.mark.parametrize("gamma", [0, 2, 1.5])
def test_the_focal_loss_is_torchvisions(gamma):
    logits = (6 * torch.randn(700, 37, device=DEVICE) - 4).requires_grad_()
    labels, weights = torch.randint(38, (700,), device=DEVICE), torch.rand(700, device=DEVICE)
    exact, targets = logits.detach().double().requires_grad_(), torch.nn.functional.one_hot(labels)[:, :37].double()
    expected = (torchvision.ops.sigmoid_focal_loss(exact, targets, 0.25, gamma) * weights[:, None]).sum()
    (slopes,) = torch.autograd.grad(3 * expected, exact)
    for function in (triton_ops.focal_loss, reference.focal_loss):
        found = function(logits, labels, weights, 0.25, gamma)
        assert_close(found, expected, 1e-6)
        torch.testing.assert_close(torch.autograd.grad(3 * found, logits)[0], slopes.float(), rtol=1e-3, atol=1e-12)


@pytest.mark.parametrize("dtype", TYPES)
def test_the_kernels_pass_the_check_before_their_first_use(dtype):
    with torch.inference_mode():
        self_check.require_agreement(triton_ops, torch.device(DEVICE), dtype)
    assert self_check.largest_error(triton_ops, DEVICE, dtype, images=1) > 0


@pytest.mark.parametrize("fault", ["wrong gradient", "NaN", "no compiler"])
def test_kernels_that_fail_the_check_are_not_used(fault, monkeypatch, caplog):
    def collect(grad, mean_grads, offsets, scales, like):
        if fault == "no compiler":
            raise RuntimeError("Failed to find C compiler")
        return torch.full_like(like, torch.nan) if fault == "NaN" else right(grad, mean_grads, -offsets, scales, like)

    right = kernels.collect
    monkeypatch.setattr(kernels, "collect", collect)
    monkeypatch.setitem(backends._DEFAULTS, DEVICE, "triton")
    name, reason = ops.default_backend.__wrapped__(DEVICE)
    assert name == "reference" and reason in caplog.text
    assert ("C compiler" if fault == "no compiler" else "differ from the reference") in reason


@pytest.mark.parametrize("is_mixed", [False, True])
def test_the_launch_budget(is_mixed):
    ours, released = (count_step("b2", 3, is_ours, is_mixed) for is_ours in (True, False))
    assert ours["launches"] < (0.52 if is_mixed else 0.65) * released["launches"]
    assert ours["gb_moved"] < (13.3 if is_mixed else 25.5)  # The released model's bytes change with torch's version.
    assert not ours["waits"]


def test_a_block_saves_seven_maps():
    block, x, saved = block_of(16), torch.randn(2, 40, 40, 16, device=DEVICE, requires_grad=True), []
    with ops.backend("triton"), torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        block(x)
    weights = {parameter.untyped_storage().data_ptr() for parameter in block.parameters()}
    own = [tensor for tensor in saved if tensor.untyped_storage().data_ptr() not in weights]
    assert 7 < sum(tensor.numel() for tensor in own) / x.numel() < 7.1


@pytest.mark.skipif(not torch.version.cuda, reason="this torch was built without CUDA")
@pytest.mark.parametrize("backend", ["triton", "reference"])
@pytest.mark.parametrize("kind", [CycleMLP, T2TViT])
def test_forward_passes_on_cuda_mix_no_devices_and_never_wait(kind, backend):
    model = kind(NARROW if kind is CycleMLP else "7", drop_path_rate=0.2).requires_grad_(False)
    with counting.without_data():
        state = {
            key: torch.empty(value.shape, dtype=value.dtype, device="cuda") for key, value in model.state_dict().items()
        }
        images, labels = torch.empty(2, 3, 64, 96, device="cuda"), torch.empty(2, dtype=torch.int64, device="cuda")
        with ops.backend(backend), counting.counting() as found:
            (out,) = torch.func.functional_call(model, state, images)
            loss = heads.focal_loss if backend == "triton" else reference.focal_loss
            assert loss(out.flatten(1), labels, labels.float(), 0.25, 2).is_cuda
    assert not found.waits and ("triton gelu" in found.names) == (backend == "triton")


def test_the_counter_sees_a_wait():
    with counting.counting() as found:
        torch.ones(3).add(1).sum().item()
    assert (found.waits, found.names["add"], found.bytes) == (1, 1, 12 + 24 + 16 + 4)
