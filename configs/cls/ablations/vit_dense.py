_base_ = "../t2t_vit_14.py"

model = dict(backbone=dict(arch="vit-dense"), head=dict(in_channels=592))
