# Table 1.
_base_ = "../cyclemlp_b2.py"

model = dict(backbone=dict(branches=("spatial", "channel")))
