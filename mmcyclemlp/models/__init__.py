"""The backbones. Importing this package also registers their bare names, such as ``type='CycleMLP'``."""

from .cyclemlp import CycleMLP
from .layers.cycle_fc import CycleFC

__all__ = ["CycleFC", "CycleMLP"]
