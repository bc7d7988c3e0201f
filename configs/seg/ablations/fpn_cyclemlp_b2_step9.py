# Table 5. Give --pretrained the result of cls/ablations/cyclemlp_b2_step9.py.
_base_ = "../fpn_cyclemlp_b2.py"

model = dict(backbone=dict(stepsize=9, init_cfg=dict(checkpoint=None)))
