# Table 4.
_base_ = "../cyclemlp_b2.py"

model = dict(backbone=dict(branches=("height", "height", "channel")))
