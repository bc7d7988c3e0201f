# The patch-size ablation of T2T-ViT's appendix.
_base_ = "../t2t_vit_14.py"

model = dict(backbone=dict(kernels=(7, 5, 5)))
