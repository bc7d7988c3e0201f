"""mmcv's compiled ops, on torchvision's and plain PyTorch. ``extension.py`` is imported as ``mmcv._ext``.

The signatures are mmcv's. Most results go into tensors that the caller allocates. Half types are computed in float32.
"""
