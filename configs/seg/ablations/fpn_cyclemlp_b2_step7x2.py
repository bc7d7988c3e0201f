# Table 15. Give --pretrained the result of cls/ablations/cyclemlp_b2_step7x2.py.
_base_ = "../fpn_cyclemlp_b2.py"

model = dict(backbone=dict(stepsize=(7, 2), init_cfg=dict(checkpoint=None)))
