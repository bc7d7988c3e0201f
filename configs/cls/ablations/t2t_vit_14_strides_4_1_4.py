# The patch-size ablation of T2T-ViT's appendix.
_base_ = "../t2t_vit_14.py"

model = dict(backbone=dict(strides=(4, 1, 4)))
