"""Our node of mmengine's model registry. Any scope imports it on meeting ``type='mmcyclemlp.X'``.

mmengine hides import errors from this module, so it imports nothing else. Hooks, metrics and
transforms need no registry: configs name them by import path.
"""

from mmengine.registry import MODELS as ROOT_MODELS
from mmengine.registry import Registry

MODELS = Registry("model", parent=ROOT_MODELS, scope="mmcyclemlp", locations=["mmcyclemlp.models"])


def register_model[Model: type](model: Model) -> Model:
    """Register a class under ``mmcyclemlp.Name`` and, at the root, under its bare name."""
    for registry in (MODELS, ROOT_MODELS):
        registry.register_module(module=model)
    return model
