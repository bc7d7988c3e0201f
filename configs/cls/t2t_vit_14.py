_base_ = "../_base_/t2t_vit.py"

model = dict(backbone=dict(arch="14"))
