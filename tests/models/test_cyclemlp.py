import copy
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from mmengine.registry import MODELS, DefaultScope
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.nn.utils import prune

from mmcyclemlp import InputError, ops
from mmcyclemlp.analysis.benchmark.baselines import SlicedCycleFC, released
from mmcyclemlp.checkpoints import load_backbone
from mmcyclemlp.models import CycleFC, CycleMLP
from mmcyclemlp.models.layers.cycle_fc import with_cycle_fc_as
from mmcyclemlp.ops.cpu import panels

from ..helpers import NARROW, assert_close, golden, golden_input, randomised, released_state, save_released

ALL = (0, 1, 2, 3)
MIXERS = {
    "step7": {},
    "step3": {"stepsize": 3},
    "swin_style": {"arch": {**NARROW, "swin_style": True}},
    "channel_fc": {"stepsize": 1},
    "two_branches": {"branches": ("height", "channel")},
    "twice_the_same": {"branches": ("width", "width", "channel")},
    "random_4x4": {"stepsize": (4, 4), "offset_seed": 1, "dilation": 2},
    "conv": {"stepsize": 3, "branches": ("width_conv", "height_conv", "channel")},
    "spatial": {"branches": ("spatial", "channel"), "img_size": (61, 75)},
}


def narrow(**options):
    return randomised(CycleMLP(**{"arch": NARROW, "out_indices": ALL, **options}))


def results(model, x):
    x = x.clone().requires_grad_()
    outputs = model(x)
    loss = sum((out * torch.linspace(-1, 1, out.numel()).view(out.shape).to(out)).sum() for out in outputs)
    return [*outputs, *torch.autograd.grad(loss, [x, *(p for p in model.parameters() if p.requires_grad)])]


def assert_matches_reference(model, x, tolerance=1e-4):
    with ops.backend("reference"):
        expected = results(copy.deepcopy(model).cpu().double(), x.cpu().double())
    for a, b in zip(results(model, x), expected, strict=True):
        assert_close(a, b, tolerance)
    with torch.no_grad():  # Inference has kernels of its own.
        for a, b in zip(model(x), expected, strict=False):
            assert_close(a, b, tolerance)


@pytest.mark.parametrize(
    ("name", "depths", "stepsize"),
    [("b1_step3", (2, 2, 4, 2), 3), ("b1_step7", (2, 2, 4, 2), 7), ("b2_step3", (2, 3, 10, 3), 3)],
)
def test_golden_values(name, depths, stepsize, tmp_path):
    state, expected = released_state(depths, stepsize), golden("cyclemlp")[name]
    model = CycleMLP(name[:2]).double().eval().requires_grad_(False)
    load_backbone(model, save_released(tmp_path / "released.pth", state))
    for (dtype, tolerance), backend in itertools.product(
        [(torch.float64, 1e-10), (torch.float32, 1e-4)], ["reference", "cpp"]
    ):
        head = state["head.weight"].to(dtype), state["head.bias"].to(dtype)
        large, small = golden_input(1, 3, 224, 224).to(dtype), golden_input(2, 3, 67, 93).to(dtype).requires_grad_()
        with ops.backend(backend):
            logits = [nn.functional.linear(model.to(dtype)(x)[0].mean((2, 3)), *head) for x in (large, small)]
        assert_close(logits[0][0, :16], expected["logits_1x3x224x224"], tolerance)
        assert_close(logits[1][:, :16], expected["logits_2x3x67x93"], tolerance)
        (grad,) = torch.autograd.grad(logits[1].square().mean(), small)
        assert_close(grad[1, 0, 33, ::8], expected["input_grad_2x3x67x93"], tolerance)


@pytest.mark.parametrize(
    ("arch", "count"),
    {
        "b1": 15_155_400,
        "b2": 26_802_504,
        "b3": 38_385_720,
        "b4": 51_796_552,
        "b5": 75_747_280,
        "tiny": 28_269_928,
        "small": 49_558_888,
        "base": 87_705_064,
    }.items(),
)
def test_parameter_counts_with_the_imagenet_head(arch, count):
    with torch.device("meta"):
        model = CycleMLP(arch)
    assert sum(p.numel() for p in model.parameters()) + 1000 * (model.out_channels[0] + 1) == count


@pytest.mark.parametrize("mixer", MIXERS)
def test_the_fast_path_matches_float64(mixer, threads):
    # At this size the first two stages fold, and the last two do not.
    assert_matches_reference(narrow(**MIXERS[mixer]), torch.randn(2, 3, 61, 75))


@pytest.mark.parametrize("mixer", ["step7", "swin_style", "two_branches", "random_4x4"])
def test_many_images_too_small_to_fold(mixer, threads):
    arch = {"depths": (1, 1), "channels": (44, 150), "swin_style": mixer == "swin_style"}
    model = narrow(**{**MIXERS[mixer], "arch": arch, "out_indices": (0, 1)})
    assert_matches_reference(model, torch.randn(19, 3, 19, 27))


def test_a_convolution_edited_in_place_is_respected():
    model, x = narrow(), torch.randn(4, 3, 96, 96)
    model.stages[1].downsample.proj.stride = (1, 1)
    model.stages[2].downsample.proj.padding_mode = "circular"
    assert model(x)[1].shape[2:] == (24, 24)
    with torch.no_grad(), model.stages[2].downsample.proj.register_forward_hook(lambda *_: None):
        expected = model(x)[2]
    assert_close(model(x)[2], expected, 1e-5)


def test_a_hooked_gate_of_a_frozen_model_passes_its_gradient_on():
    model, extra = narrow().requires_grad_(False), torch.zeros(1, requires_grad=True)
    model.stages[0].blocks[0].mixer.gate.register_forward_hook(lambda _, __, logits: logits * (1 + extra))
    assert torch.autograd.grad(model(torch.randn(2, 3, 64, 64))[0][:, 0].sum(), extra)[0] != 0


def test_batched_gradients():
    layer, x = CycleFC(5, 4, (1, 3)), torch.randn(1, 5, 3, 4)
    assert_close(*(torch.autograd.functional.jacobian(layer, x, vectorize=batched) for batched in (True, False)), 1e-6)


def test_batched_gradients_of_a_block(threads):
    block, x = narrow().stages[0].blocks[0], torch.randn(1, 9, 9, 8)
    jacobians = (torch.autograd.functional.jacobian(lambda x: block(x)[0, 4, 4], x, vectorize=v) for v in (True, False))
    at_once, one_by_one = jacobians
    assert_close(at_once, one_by_one, 1e-5)
    out = block(x.requires_grad_())[0, 4, 4]
    assert_close(torch.vmap(lambda row: torch.autograd.grad(out, x, row)[0])(torch.eye(8)), one_by_one, 1e-5)


@pytest.mark.skipif(not panels.size(), reason="elsewhere, autocast lowers the gradients of torch's own layers")
@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_mode_of_a_backward_pass_changes_nothing(mode):
    block, x = narrow().stages[0].blocks[0], torch.randn(2, 40, 40, 8, requires_grad=True)
    loss = block(x).pow(3).sum()
    (expected,) = torch.autograd.grad(loss, x, retain_graph=True)
    with mode():
        assert torch.equal(torch.autograd.grad(loss, x)[0], expected)


@pytest.mark.parametrize("mixer", ["step7", "swin_style"])
def test_a_frozen_model_passes_gradients_to_its_input(mixer):
    assert_matches_reference(narrow(**MIXERS[mixer]).requires_grad_(False), torch.randn(2, 3, 61, 75))


def test_drop_path_can_be_traced_without_data():
    block = narrow(drop_path_rate=0.5).stages[3].blocks[0].train()
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert block(torch.randn(4, 9, 9, block.norm1.weight.numel())).shape[:3] == (4, 9, 9)


def test_forward_mode_derivatives_are_not_dropped():
    model, (x, direction) = narrow(), torch.randn(2, 2, 3, 64, 64)
    with torch.no_grad(), forward_ad.dual_level():
        found = forward_ad.unpack_dual(model(forward_ad.make_dual(x, direction))[3]).tangent
    assert_close(found, torch.autograd.functional.jvp(lambda x: model(x)[3], x, direction)[1], 1e-4)


@pytest.mark.parametrize("mixer", ["step7", "swin_style"])
def test_the_triton_path_matches_float64(mixer):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with ops.backend("triton"), torch.backends.cudnn.flags(allow_tf32=False):
        assert_matches_reference(narrow(**MIXERS[mixer]).to(device), torch.randn(2, 3, 37, 29, device=device))


@pytest.mark.parametrize("mixer", ["step7", "random_4x4"])
def test_the_other_formulations_are_the_same_function(mixer):
    model, x = narrow(**MIXERS[mixer]), torch.randn(2, 3, 45, 38)
    for other in (released(model), with_cycle_fc_as(model, SlicedCycleFC)):
        for a, b in zip(other(x), model(x), strict=True):
            assert_close(a, b, 1e-5)


@pytest.mark.parametrize("mixer", ["step7", "swin_style"])
@pytest.mark.parametrize("shape", [(1, 3, 3, 3), (1, 3, 4, 201), (0, 3, 32, 32)])
def test_any_image_size(mixer, shape):
    model = narrow(**MIXERS[mixer])
    for stage, out in enumerate(model(torch.randn(shape))):
        sides = [-(-((side + 1) // 4) // 2**stage) for side in shape[2:]]
        assert list(out.shape) == [shape[0], NARROW["channels"][stage], *sides]


def test_every_trainable_parameter_gets_a_gradient():
    for outputs, frozen, with_cp, rate in itertools.product(
        [(3,), (0,), (1, 2), ALL], [-1, 0, 1, 3], [False, True], [0, 0.5]
    ):
        model = CycleMLP(NARROW, None, outputs, rate, frozen, with_cp, in_channels=1).train()
        loss = sum(out.square().mean() for out in model(torch.randn(2, 1, 32, 32)))
        if loss.requires_grad:
            loss.backward()
        assert all((p.grad is not None) == p.requires_grad for p in model.parameters())
        assert model.stem.proj.weight.requires_grad == (frozen < 0)
        assert [stage.training for stage in model.stages] == [i >= frozen for i in range(max(outputs) + 1)]


@pytest.mark.parametrize("options", [{}, {"with_cp": True}])
def test_drop_path_and_checkpointing_change_nothing_but_memory(options):
    model, x = narrow(drop_path_rate=0.5, **options).train(), torch.randn(6, 3, 40, 40)
    assert [stage.blocks[0].drop_path.rate for stage in model.stages] == pytest.approx([0, 1 / 6, 1 / 3, 1 / 2])
    plain = CycleMLP(NARROW, out_indices=ALL, drop_path_rate=0.5).train()
    plain.load_state_dict(model.state_dict())
    torch.manual_seed(1)
    found = results(model, x)
    torch.manual_seed(1)
    with ops.backend("reference"):
        expected = results(plain, x)
    for a, b in zip(found, expected, strict=True):
        assert_close(a, b, 1e-4)
    assert not torch.allclose(found[3], model.eval()(x)[3])


@pytest.mark.parametrize("rate", [1e-9, 0.5, 1 - 1e-9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_samples_that_drop_a_branch_skip_it(rate, dtype):
    block, x = narrow().stages[0].blocks[0].train(), torch.randn(7, 9, 9, 8, requires_grad=True)
    block.drop_path.rate, found = rate, []
    for backend in ("cpp", "reference"):
        torch.manual_seed(1)
        with ops.backend(backend), torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            out = block(x)
        # DDP needs a gradient for every parameter, also when no sample kept its branch.
        found.append([out, *torch.autograd.grad(out.square().sum(), [x, *block.parameters()])])
    for a, b in zip(*found, strict=True):
        assert (a - b).abs().max() <= (1e-4 if dtype == torch.float32 else 0.1) * b.abs().max()


@pytest.mark.skipif(not panels.size(), reason="this needs oneDNN on x86")
@pytest.mark.parametrize("side", [7, 40])
@pytest.mark.parametrize("rate", [0, 0.15])
def test_a_narrow_block_keeps_at_most_three_maps(side, rate, threads):
    block = CycleMLP({"depths": (1,), "channels": (64,)}, out_indices=0).stages[0].blocks[0]
    block.drop_path.rate = rate
    saved, x = [], torch.randn(20, side, side, 64, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        block(x)
    assert 2 * (1 - 2 * rate) < sum(t.numel() for t in saved if not isinstance(t, nn.Parameter)) / x.numel() < 3.1


def test_weights_and_offsets_changed_in_place_take_effect():
    model, other, x = narrow(), narrow(stepsize=3), torch.randn(1, 3, 64, 64)
    model(x)
    for own, new in zip(model.state_dict().values(), other.state_dict().values(), strict=True):
        own.data.copy_(new)
    assert torch.equal(model(x)[3], other(x)[3])


def test_a_result_keeps_its_memory_while_others_are_recycled():
    block, inputs = narrow().stages[0].blocks[0].requires_grad_(False), torch.randn(4, 1, 80, 80, 8)
    expected = [block(x).clone() for x in inputs]
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(block, inputs))
    found[0].resize_(2, 80, 80, 8).share_memory_()
    block(inputs[0])
    for a, b in zip(found, expected, strict=True):
        assert_close(a[:1], b, 1e-5)


def test_copies_inference_mode_and_a_second_backward():
    model, x = narrow(), torch.randn(1, 3, 64, 64, requires_grad=True)
    out = model(x)[3]
    with torch.inference_mode():
        inferred = model(x)[3]
        for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert torch.equal(twin(x)[3], inferred)
    assert_close(inferred, out, 1e-5)  # Inference has other kernels, which round differently.
    first, second = (torch.autograd.grad(out.square().sum(), x, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
def test_a_gradient_penalty_matches_the_reference(dtype, tolerance):
    model, x = narrow().to(dtype), torch.randn(1, 3, 40, 40, dtype=dtype, requires_grad=True)
    found = []
    for backend in ("cpp", "reference"):
        with ops.backend(backend):
            (slope,) = torch.autograd.grad(model(x)[3].pow(3).sum(), x, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), model.stages[0].blocks[0].mixer.proj.weight)[0])
    assert_close(*found, tolerance)


def test_every_hooked_module_is_called():
    model, x = narrow(), torch.randn(1, 3, 64, 64)
    expected, calls = model(x)[3], []
    for name, module in model.named_modules():
        if not isinstance(module, nn.ModuleList | nn.ModuleDict):
            with module.register_forward_hook(lambda *_, name=name: calls.append(name)):
                assert_close(model(x)[3], expected, 1e-5)
            assert calls == [name] * (2 if name.endswith("drop_path") else 1)
            calls.clear()


@pytest.mark.parametrize("name", ["mixer.proj", "mixer.branches.2", "mlp.fc1", "mlp.fc2"])
def test_a_wrapped_or_pruned_linear_is_not_bypassed(name):
    for change in (
        lambda layer: nn.Sequential(layer, nn.Tanh()),
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ):
        model, x = narrow(), torch.randn(1, 3, 64, 64)
        before, block = model(x)[0], model.stages[0].blocks[0]
        block.set_submodule(name, change(block.get_submodule(name)))
        with ops.backend("reference"):
            expected = model(x)[0]
        assert_close(model(x)[0], expected, 1e-5)
        assert (before - expected).abs().max() > 1e-2


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", torch.bfloat16),
        pytest.param("cuda", torch.float16, marks=pytest.mark.gpu),
        pytest.param("cuda", torch.bfloat16, marks=pytest.mark.gpu),
    ],
)
def test_mixed_precision(device, dtype):
    model, x = narrow().to(device), torch.randn(2, 3, 64, 64, device=device)
    with torch.autocast(device, dtype):
        found = results(model, x)
    for a, b in zip(found, results(model, x), strict=True):
        assert torch.cosine_similarity(a.flatten().float(), b.flatten(), 0) > 0.99


@pytest.mark.parametrize("mixer", MIXERS)
def test_inference_under_autocast(mixer, threads):
    model, x = narrow(**MIXERS[mixer]).eval(), torch.randn(2, 3, 61, 75)
    with torch.no_grad():
        with torch.autocast("cpu"):
            found = model(x)
        for a, b in zip(found, model.double()(x.double()), strict=True):
            assert (a - b).norm() < 0.03 * b.norm()


@pytest.mark.parametrize("part", ["", "norm1", "mixer.proj", "mixer.gate.act", "norm2", "mlp.fc2", "drop_path"])
def test_a_hook_in_a_late_block_runs_without_gradients(part):
    model, calls = CycleMLP({"depths": (3,), "channels": (8,)}, out_indices=0).eval(), []
    model.stages[0].blocks[2].get_submodule(part).register_forward_hook(lambda *_: calls.append(1))
    with torch.no_grad():
        model(torch.randn(1, 3, 128, 128))
    assert calls


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_compiles_whole_and_keeps_its_keys(device):
    model = narrow(arch={"depths": (1, 1), "channels": (8, 24)}, out_indices=(0, 1), with_cp=True).to(device)
    x = torch.randn(2, 3, 40, 40, device=device)
    keys, expected = list(model.state_dict()), results(model, x)
    model.compile(fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    for a, b in zip(results(model, x), expected, strict=True):
        assert_close(a, b, 1e-3)
    assert list(model.state_dict()) == keys


@pytest.mark.gpu
def test_a_gpu_step_is_deterministic_and_never_waits_for_the_host():
    mixer = narrow().cuda().stages[0].blocks[0]
    x = torch.randn(2, 30, 30, 8, device="cuda", requires_grad=True)

    def step():
        return torch.autograd.grad(mixer(x).square().sum(), [x, *mixer.parameters()])

    first = step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(map(torch.equal, first, second))


def test_torch_export_holds_standard_ops_and_takes_other_sizes():
    model = narrow(arch={"depths": (1, 1), "channels": (8, 24)}, out_indices=(1,)).eval()
    axes = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    program = torch.export.export(model, (torch.randn(2, 3, 64, 96),), dynamic_shapes=(axes,))
    assert "mmcyclemlp" not in program.graph_module.code
    x = torch.randn(3, 3, 80, 48)
    assert_close(program.module()(x)[0], model(x)[0], 1e-5)


@pytest.mark.lane
@pytest.mark.parametrize("scope", ["mmdet", "mmseg", "mmpretrain"])
@pytest.mark.parametrize("name", ["CycleMLP", "mmcyclemlp.CycleMLP"])
def test_registered_in_every_scope(scope, name):
    with DefaultScope.overwrite_default_scope(scope):
        assert type(MODELS.build({"type": name, "arch": NARROW})) is CycleMLP


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": "b6"}, "choose from b1"),
        ({"out_indices": (4,)}, "0 to 3"),
        ({"frozen_stages": 5}, "-1 to 4"),
        ({"branches": ("depth",)}, "Unknown branch"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(InputError, match=message):
        narrow(**options)


def test_spatial_fc_refuses_other_sizes():
    with pytest.raises(InputError, match="only the img_size"):
        narrow(**MIXERS["spatial"])(torch.randn(1, 3, 75, 61))
