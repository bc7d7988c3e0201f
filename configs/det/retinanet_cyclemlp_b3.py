_base_ = "../_base_/retinanet.py"

weights = "https://github.com/ShoufaChen/CycleMLP/releases/download/v0.1/CycleMLP_B3.pth"
model = dict(backbone=dict(arch="b3", init_cfg=dict(type="Pretrained", checkpoint=weights)))
