_base_ = "../_base_/t2t_vit_lite.py"

model = dict(backbone=dict(arch="7"), head=dict(in_channels=256))
