"""Cycle FC and the ops around it. This package depends on torch alone, not on OpenMMLab."""

from .backends import backend, backend_for, default_backend
from .functional import cycle_fc, cycle_shift
from .offsets import cycle_offsets

__all__ = ["backend", "backend_for", "cycle_fc", "cycle_offsets", "cycle_shift", "default_backend"]
