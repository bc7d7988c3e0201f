"""ONNX export that checks itself."""

try:
    import onnxruntime  # noqa: F401
    import onnxscript  # noqa: F401
except ImportError as error:
    from ..errors import InputError

    raise InputError(f"ONNX needs more packages ({error}): pip install onnx onnxruntime onnxscript") from error

from .exporter import export

__all__ = ["export"]
