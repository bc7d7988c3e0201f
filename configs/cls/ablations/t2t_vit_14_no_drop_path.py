# Table 2 of T2T-ViT's appendix.
_base_ = "../t2t_vit_14.py"

model = dict(backbone=dict(drop_path_rate=0.0))
