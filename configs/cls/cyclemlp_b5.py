_base_ = "../_base_/imagenet.py"

model = dict(backbone=dict(arch="b5"), head=dict(in_channels=768))
