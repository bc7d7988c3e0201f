"""The backbones. Importing this package also registers their bare names, such as ``type='CycleMLP'``."""

from .cyclemlp import CycleMLP
from .layers.cycle_fc import CycleFC
from .t2t_vit import T2TViT

__all__ = ["CycleFC", "CycleMLP", "T2TViT"]
