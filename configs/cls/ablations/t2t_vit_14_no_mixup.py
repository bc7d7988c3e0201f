# Table 2 of T2T-ViT's appendix.
_base_ = "../t2t_vit_14.py"

model = dict(train_cfg=dict(augments=[dict(type="CutMix", alpha=1.0)]))
