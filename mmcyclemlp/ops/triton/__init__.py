"""The GPU back end: our Triton kernels, and cuBLAS for the products. Nothing imports Triton until it is used."""
