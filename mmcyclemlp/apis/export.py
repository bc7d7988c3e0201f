"""ONNX export. It needs the ``export`` extra, so importing ``apis`` does not import it."""

from ..export import export

__all__ = ["export"]
