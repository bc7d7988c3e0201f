_base_ = "t2t_vit_7.py"

model = dict(backbone=dict(arch="10"))
