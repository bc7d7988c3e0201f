# Table 15.
_base_ = "../cyclemlp_b2.py"

model = dict(backbone=dict(stepsize=(7, 2)))
