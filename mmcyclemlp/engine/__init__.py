"""What mmengine lacks. Configs name these classes by import path, so they work under any launcher."""

from .hooks import StrictLoadHook
from .optim import AmpOptimWrapper, GroupedConstructor, WarmupCosineLR
from .runner import Runner

__all__ = ["AmpOptimWrapper", "GroupedConstructor", "Runner", "StrictLoadHook", "WarmupCosineLR"]
