"""The one choice of route: a layer runs as it is written, on the CPU's kernels, or on Triton's.

Kernels work from weights, and never call the modules. That is right only while each module is of a kind that they know,
and nobody has hooked, wrapped or quantised it.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..compat.convolutions import GuardedConv2d
from ..compat.torch_internals import has_global_hooks, parts_unless_hooked
from .autograd import PLAIN_TYPES
from .backends import REFERENCE, choose_backend
from .reference import Layer, Mixer

AS_WRITTEN = "modules"
# Subclasses are absent, since they may compute something else.
_ROLES: dict[type, str] = {
    nn.Linear: "linear",
    nn.LayerNorm: "norm",
    nn.GELU: "activation",
    nn.Conv2d: "conv",
    GuardedConv2d: "conv",
    nn.Dropout: "dropout",
}


class Route(NamedTuple):
    """``name`` is ``modules``, ``cpp`` or ``triton``. On the last two, ``weights`` has each layer's."""

    name: str
    reason: str
    weights: Any = None

    @property
    def is_as_written(self) -> bool:
        return self.name == AS_WRITTEN


class _MustBeCalled(Exception):
    """The message says why."""


def fusable_as[Kind: type](role: str) -> Callable[[Kind], Kind]:
    """Declare that a class is the ``mixer``, ``mlp``, ``cycle_fc`` or ``drop_path`` that the kernels compute."""

    def declare(kind: Kind) -> Kind:
        _ROLES[kind] = role
        return kind

    return declare


def _parts(module: Any, role: str) -> tuple[dict[str, Any], dict[str, Any]]:
    if _ROLES.get(type(module)) != role:
        raise _MustBeCalled(f"the kernels have no {type(module).__name__} in that place")
    parts = parts_unless_hooked(module)
    if parts is None or "forward" in module.__dict__:
        raise _MustBeCalled(f"a {type(module).__name__} is hooked")
    return parts


def _layer(module: Any, role: str, needs_bias: bool = False) -> Layer:
    parameters = _parts(module, role)[0]
    weight, bias = parameters.get("weight"), parameters.get("bias")
    if (
        weight is None
        or type(weight) not in PLAIN_TYPES
        or type(bias) not in PLAIN_TYPES
        or (needs_bias and bias is None)
    ):
        raise _MustBeCalled(f"a {type(module).__name__} has weights of another kind")
    return Layer(weight, bias)


def _norm(norm: Any) -> Layer:
    layer = _layer(norm, "norm", needs_bias=True)
    if len(norm.normalized_shape) != 1:
        raise _MustBeCalled("a LayerNorm spans several axes")
    return layer


def _mlp(mlp: Any) -> list[Layer]:
    children = _parts(mlp, "mlp")[1]
    _parts(children["act"], "activation")
    if children["act"].approximate != "none":
        raise _MustBeCalled("a GELU is approximate")
    return [_layer(children["fc1"], "linear", needs_bias=True), _layer(children["fc2"], "linear", needs_bias=True)]


def _mixer(mixer: Any) -> Mixer:
    children = _parts(mixer, "mixer")[1]
    branches, offsets = [], []
    for branch in children["branches"]:
        is_shifted = _ROLES.get(type(branch)) == "cycle_fc"
        branches.append(_layer(branch, "cycle_fc" if is_shifted else "linear"))
        offsets.append(branch.offsets if is_shifted else None)
    gate = children.get("gate")
    return Mixer(_layer(children["proj"], "linear"), branches, [] if gate is None else _mlp(gate), offsets)


def _conv(conv: Any) -> Layer:
    layer = _layer(conv, "conv")
    is_square = all(isinstance(pair, tuple) and pair[0] == pair[1] for pair in (conv.stride, conv.padding))
    if not is_square or (conv.dilation, conv.groups, conv.padding_mode) != ((1, 1), 1, "zeros"):
        raise _MustBeCalled("a convolution is dilated, grouped or uneven")
    return layer


_READERS: dict[str, Callable[[Any], Any]] = {
    "norm": _norm,
    "mlp": _mlp,
    "mixer": _mixer,
    "conv": _conv,
    "linear": lambda linear: _layer(linear, "linear"),
}


def route(x: Tensor, **layers: nn.Module) -> Route:
    """How ``layers`` would run on ``x`` now, and why. The keywords are roles: ``route(x, norm=norm, mixer=mixer)``."""
    name, reason = choose_backend(x)
    if name == REFERENCE:
        return Route(AS_WRITTEN, reason)
    if has_global_hooks():
        return Route(AS_WRITTEN, "all modules are hooked")
    try:
        return Route(name, reason, [_READERS[role](layer) for role, layer in layers.items()])
    except _MustBeCalled as cause:
        return Route(AS_WRITTEN, cause.args[0])


def routes_in(model: nn.Module) -> Counter[tuple[str, str]]:
    """How many halves of a model's blocks take each route, with its reason."""
    found: Counter[tuple[str, str]] = Counter()
    for block in model.modules():
        for norm, role in (("norm1", "mixer"), ("norm2", "mlp")):
            if hasattr(block, norm) and _ROLES.get(type(getattr(block, role, None))) == role:
                layers = {"norm": getattr(block, norm), role: getattr(block, role)}
                found[route(next(block.parameters()), **layers)[:2]] += 1
    return found


def plain_drop_rate(drop: Any) -> float | None:
    """The share of samples that ``drop`` would drop now. ``None`` if it must be called."""
    role = _ROLES.get(type(drop))
    if role not in ("drop_path", "dropout") or parts_unless_hooked(drop) is None or "forward" in drop.__dict__:
        return None
    if not drop.training:
        return 0.0
    return drop.rate if role == "drop_path" else None
