_base_ = "../t2t_vit_14.py"

model = dict(backbone=dict(arch="wide"), head=dict(in_channels=768))
