_base_ = "../t2t_vit_14.py"

model = dict(backbone=dict(arch="vit-deep-narrow"))
