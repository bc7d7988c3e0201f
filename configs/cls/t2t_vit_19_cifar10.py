_base_ = "../_base_/t2t_vit_cifar.py"

weights = "https://github.com/yitu-opensource/T2T-ViT/releases/download/main/81.9_T2T_ViT_19.pth.tar"
model = dict(backbone=dict(arch="19", init_cfg=dict(type="Pretrained", checkpoint=weights)), head=dict(in_channels=448))
