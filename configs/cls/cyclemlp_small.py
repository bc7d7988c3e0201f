# A reconstruction: the authors' code for this size was never released.
_base_ = "../_base_/imagenet.py"

model = dict(backbone=dict(arch="small", drop_path_rate=0.3), head=dict(in_channels=768))
