_base_ = "t2t_vit_19.py"

model = dict(backbone=dict(tokenizer="transformer"))
