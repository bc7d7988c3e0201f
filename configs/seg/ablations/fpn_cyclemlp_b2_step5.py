# Table 5. Give --pretrained the result of cls/ablations/cyclemlp_b2_step5.py.
_base_ = "../fpn_cyclemlp_b2.py"

model = dict(backbone=dict(stepsize=5, init_cfg=dict(checkpoint=None)))
