# Table 2 of T2T-ViT's appendix.
_base_ = "../t2t_vit_14.py"

train_pipeline = [step for step in _base_.train_pipeline if step["type"] != "RandAugment"]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
