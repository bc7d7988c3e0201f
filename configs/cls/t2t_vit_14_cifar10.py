_base_ = "../_base_/t2t_vit_cifar.py"

weights = "https://github.com/yitu-opensource/T2T-ViT/releases/download/main/81.5_T2T_ViT_14.pth.tar"
model = dict(backbone=dict(arch="14", init_cfg=dict(type="Pretrained", checkpoint=weights)))
