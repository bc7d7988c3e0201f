# Table 14.
_base_ = "../cyclemlp_b2.py"

model = dict(backbone=dict(stepsize=3, branches=("width_conv", "height_conv", "channel")))
train_cfg = dict(max_epochs=100)
