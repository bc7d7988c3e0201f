import pytest
from mmengine.hooks import Hook

from mmcyclemlp import apis

from ..helpers import SHORT_RUNS


class At(Hook):
    """Calls ``ACTIONS[iteration](runner)`` before that iteration."""

    ACTIONS = None

    def before_train_iter(self, runner, **_):
        self.ACTIONS.pop(runner.iter, lambda runner: None)(runner)


@pytest.fixture
def train(shapes, monkeypatch):
    def call(family, work_dir="run", options=None, at=None, **arguments):
        config, task, short = SHORT_RUNS[family]
        monkeypatch.setattr(At, "ACTIONS", at or {})
        options = short | {"default_hooks.at": {"type": f"{__name__}.At"}} | (options or {})
        arguments = {"data": apis.DataOptions(str(shapes[task])), "pretrained": "none"} | arguments
        return apis.train(config, work_dir=work_dir, cfg_options=options, **arguments)

    return call
