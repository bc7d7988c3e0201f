_base_ = "t2t_vit_24.py"

model = dict(backbone=dict(tokenizer="transformer"))
