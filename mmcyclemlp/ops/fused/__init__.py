"""The ``torch.ops.mmcyclemlp`` operators: one module each, written once for all back ends."""
