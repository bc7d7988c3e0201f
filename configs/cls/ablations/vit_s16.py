_base_ = "../t2t_vit_14.py"

model = dict(backbone=dict(arch="vit-s16"), head=dict(in_channels=768))
