_base_ = "../t2t_vit_14.py"

model = dict(backbone=dict(arch="dense"), head=dict(in_channels=584))
