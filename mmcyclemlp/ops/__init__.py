"""Cycle FC and the ops around it. This package depends on torch alone, not on OpenMMLab.

Models use the names here. ``ops.heads`` has the kernels for stock heads, and ``ops.diagnostics`` the self-test.
"""

from ..compat.convolutions import guarded_conv
from .backends import backend, backend_for, checkpointed, default_backend
from .cpu.products import cpu_multiplies
from .functional import cycle_fc, cycle_shift
from .layers import layer_norm, linear, norm_mixer, norm_mlp, patch_conv
from .offsets import cycle_offsets
from .reference import wide_dtype
from .routes import Route, fusable_as, route, routes_in

__all__ = [
    "Route",
    "backend",
    "backend_for",
    "checkpointed",
    "cpu_multiplies",
    "cycle_fc",
    "cycle_offsets",
    "cycle_shift",
    "default_backend",
    "fusable_as",
    "guarded_conv",
    "layer_norm",
    "linear",
    "norm_mixer",
    "norm_mlp",
    "patch_conv",
    "route",
    "routes_in",
    "wide_dtype",
]
