"""Compile every Triton kernel ahead of time, with the arguments that its launcher gives it. Needs no GPU.

Prints what the compiled code uses, as JSON.
"""

import json
import re
import subprocess
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from mmcyclemlp import ops
from mmcyclemlp.models import CycleMLP
from mmcyclemlp.ops.triton import backend, kernels

TYPES = {torch.float32: "*fp32", torch.float16: "*fp16", torch.bfloat16: "*bf16", torch.int64: "*i64"}
sources = {}


def record(kernel, count, *arguments):
    signature, constants, alignments = {}, {}, {}
    for i, (parameter, value) in enumerate(zip(kernel.params, arguments, strict=True)):
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        elif torch.is_tensor(value):
            signature[parameter.name], alignments[(i,)] = TYPES[value.dtype], [["tt.divisibility", 16]]
        else:
            signature[parameter.name] = "fp32" if isinstance(value, float) else "i32"
            assert isinstance(value, float) or parameter.do_not_specialize, "a new size would compile it again"
    sources[kernel.__name__, repr(signature), repr(constants)] = ASTSource(kernel, signature, constants, alignments)


def run(channels, dtype, side, images):
    block = CycleMLP({"depths": (1,), "channels": (channels,)}, out_indices=0).stages[0].blocks[0]
    block.drop_path.rate = 0.1
    x = torch.zeros(images, side, side, channels, dtype=dtype, requires_grad=True)
    with ops.backend("triton"), torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        out = block(x)
    out.backward(x.detach())
    logits = torch.zeros(side, 80, requires_grad=True)
    backend.focal_loss(logits, torch.zeros(side, dtype=torch.int64), torch.zeros(side), 0.25, 2).backward()


def usage(source, architecture):
    code = triton.compile(source, GPUTarget("cuda", architecture, 32), kernels.OPTIONS).asm
    with tempfile.NamedTemporaryFile() as file:
        file.write(code["cubin"])
        file.flush()
        text = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return {
        "kernel": source.name,
        "registers": int(re.search(r"REG:(\d+)", text)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", text)[1]),
        "forbidden": re.findall(r"atom\.|(?:div|rem)\.[su]64", code["ptx"]),
        "lanes_along_pixels": "order = [0, 1]" in code["ttgir"],
    }


kernels._launch = record
for channels, dtype in ((64, torch.float32), (320, torch.float16), (512, torch.bfloat16)):
    run(channels, dtype, 33, 2)
    count = len(sources)
    run(channels, dtype, 32, 1)
    assert len(sources) == count, "a new image size needs another kernel"
print(json.dumps([usage(source, architecture) for source in sources.values() for architecture in (80, 90)]))
