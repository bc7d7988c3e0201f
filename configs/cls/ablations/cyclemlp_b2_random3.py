# Table 13.
_base_ = "../cyclemlp_b2.py"

model = dict(backbone=dict(offset_seed=3))
