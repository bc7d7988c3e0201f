_base_ = "../_base_/t2t_vit.py"

model = dict(backbone=dict(arch="7"), head=dict(in_channels=256))
global_batch_size = 1024
auto_scale_lr = dict(base_batch_size=1024)
train_dataloader = dict(batch_size=128)
optim_wrapper = dict(optimizer=dict(lr=1e-3, weight_decay=0.03))
