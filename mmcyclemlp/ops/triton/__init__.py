"""The CUDA back end: Triton kernels and their launchers. Not yet run on a GPU; see docs/performance.md."""
