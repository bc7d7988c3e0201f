# Table 2 of T2T-ViT's appendix.
_base_ = "../t2t_vit_14.py"

model = dict(head=dict(loss=dict(label_smooth_val=0.0)))
