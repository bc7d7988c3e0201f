# Table 14.
_base_ = "../../_base_/imagenet_100e.py"

model = dict(backbone=dict(stepsize=3))
