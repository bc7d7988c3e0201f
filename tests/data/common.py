from pathlib import Path

from mmengine.registry import DATASETS, METRICS, DefaultScope

from mmcyclemlp import apis
from mmcyclemlp.data.splits import Request
from mmcyclemlp.data.transforms import with_our_loader
from mmcyclemlp.training.datasets import attach_data


def attach(config, root, *, known=None, **flags):
    """The config after ``--data-root root``: for training, or for testing a checkpoint that has ``known``."""
    config = apis.load_config(config)
    options = apis.DataOptions(root and str(root), **flags)
    data = attach_data(config, Request(options, known is None, Path("out").absolute(), known=known or {}))
    return config, data


def known(data):
    """What a checkpoint that was trained on ``data`` knows of it."""
    return data.metainfo | ({"held_out": data.held_out} if data.held_out else {})


def loaded(config, loader):
    """A split's data set as the runner builds it, with the loading steps only."""
    settings = with_our_loader(config[f"{loader}_dataloader"].dataset, config.get("image_white_level"))
    settings.pipeline = [step for step in settings.pipeline if "Load" in step.type]
    with DefaultScope.overwrite_default_scope(config.default_scope):
        return DATASETS.build(settings)


def score(config, dataset, predictions):
    with DefaultScope.overwrite_default_scope(config.default_scope):
        metric = METRICS.build(config.test_evaluator)
    metric.dataset_meta = dataset.metainfo
    metric.process({}, predictions)
    return metric.evaluate(len(predictions))
