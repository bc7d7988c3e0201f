_base_ = "../_base_/t2t_vit.py"

model = dict(backbone=dict(arch="19"), head=dict(in_channels=448))
optim_wrapper = dict(optimizer=dict(weight_decay=0.065))
