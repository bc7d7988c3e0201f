# Table 5. The authors' weights have this stepsize.
_base_ = "../fpn_cyclemlp_b2.py"

model = dict(backbone=dict(stepsize=3))
