"""Compile every Triton kernel ahead of time, with the arguments that its launcher gives it. Needs no GPU."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from mmcyclemlp.ops import diagnostics
from mmcyclemlp.ops.triton import programs

TYPES = {torch.float32: "*fp32", torch.float16: "*fp16", torch.bfloat16: "*bf16", torch.int64: "*i64"}
launches = {}


class Recorder:
    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        def record(*args, **constants):
            kinds = [TYPES[a.dtype] if torch.is_tensor(a) else "fp32" if isinstance(a, float) else "i32" for a in args]
            signature = dict(zip(self.kernel.arg_names, kinds, strict=False))
            sizes = {name for name, kind in signature.items() if kind == "i32"}
            assert sizes <= set(self.kernel.do_not_specialize), "a new image size would compile it again"
            source = ASTSource(self.kernel, signature | dict.fromkeys(constants, "constexpr"), constants)
            launches[self.kernel.__name__, kinds[0]] = source

        return record


for name, value in list(vars(programs).items()):
    if isinstance(value, triton.JITFunction) and not name.startswith("_"):
        setattr(programs, name, Recorder(value))
for dtype in (torch.float32, torch.float16, torch.bfloat16):
    diagnostics.run_every_kernel("triton", "cpu", dtype)
binaries = [triton.compile(source, GPUTarget("cuda", sm, 32)).asm for source in launches.values() for sm in (80, 90)]
assert all(binary["cubin"] and "atom." not in binary["ptx"] for binary in binaries)
print(len(binaries))
