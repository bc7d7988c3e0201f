"""Stands in for ``mmcv._ext``. It is imported under that name, so its own imports are absolute."""

from collections.abc import Callable
from typing import Any, NoReturn

from mmcyclemlp.compat.mmcv_ops import attention, boxes, convolutions, focal_loss, pooling
from mmcyclemlp.compat.mmcv_ops.common import MissingOpError

# An op is a public function of one of these modules, under mmcv's name for it.
PROVIDED: dict[str, Callable[..., Any]] = {
    name: function
    for module in (attention, boxes, convolutions, focal_loss, pooling)
    for name, function in vars(module).items()
    if not name.startswith("_") and getattr(function, "__module__", None) == module.__name__
}
globals().update(PROVIDED)


def __getattr__(name: str) -> Callable[..., NoReturn]:
    # mmcv checks at import that each of its ops exists, so a missing one can only fail when called.
    if name.startswith("__"):
        raise AttributeError(name)

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise MissingOpError(f"The op {name!r}")

    return refuse
