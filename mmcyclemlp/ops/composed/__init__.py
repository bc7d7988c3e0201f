"""Operators composed of small kernels and matrix products, written once for all back ends."""
