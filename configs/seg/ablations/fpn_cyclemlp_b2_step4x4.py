# Table 15. Give --pretrained the result of cls/ablations/cyclemlp_b2_step4x4.py.
_base_ = "../fpn_cyclemlp_b2.py"

model = dict(backbone=dict(stepsize=(4, 4), init_cfg=dict(checkpoint=None)))
