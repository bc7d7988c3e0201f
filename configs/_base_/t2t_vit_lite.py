# The values for T2T-ViT-7, -10 and -12.
_base_ = "t2t_vit.py"

global_batch_size = 1024
auto_scale_lr = dict(base_batch_size=1024)
train_dataloader = dict(batch_size=128)
optim_wrapper = dict(optimizer=dict(lr=1e-3, weight_decay=0.03))

# Our commands fit the values above to the run. Whatever you set below, or in another file, stays as you set it.
recipe = dict(name="T2T-ViT-7 on ImageNet")
