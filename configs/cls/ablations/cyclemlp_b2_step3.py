# Table 5.
_base_ = "../cyclemlp_b2.py"

model = dict(backbone=dict(stepsize=3))
