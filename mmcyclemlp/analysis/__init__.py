"""The paper's analyses, and benchmarks."""
