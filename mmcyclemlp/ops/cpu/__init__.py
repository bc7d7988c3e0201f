"""The CPU back end: the kernels of ``csrc/`` and their build."""
