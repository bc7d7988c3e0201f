# Table 13.
_base_ = "../cyclemlp_b2.py"

model = dict(backbone=dict(stepsize=3, dilation=2))
