"""Blocks composed of small kernels and matrix products, as operators that torch.compile can trace."""
