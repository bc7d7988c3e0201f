# Table 1. Give --pretrained the result of cls/ablations/cyclemlp_b2_channel_fc.py.
_base_ = "../mask_rcnn_cyclemlp_b2.py"

model = dict(backbone=dict(stepsize=1, init_cfg=dict(checkpoint=None)))
