Models:
- Name: cyclemlp_b1
  In Collection: CycleMLP
  Config: configs/cls/cyclemlp_b1.py
  Metadata:
    Results Source: their stepsize-3 file; Table 2 has 79.1 at stepsize 7
    Parameters: 15155400
    FLOPs: 2121523200
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 78.9
  Weights: https://github.com/ShoufaChen/CycleMLP/releases/download/v0.1/CycleMLP_B1.pth
- Name: cyclemlp_b2
  In Collection: CycleMLP
  Config: configs/cls/cyclemlp_b2.py
  Metadata:
    Results Source: their stepsize-3 file; Table 2 has 81.6 at stepsize 7
    Parameters: 26802504
    FLOPs: 3875766272
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.6
  Weights: https://github.com/ShoufaChen/CycleMLP/releases/download/v0.1/CycleMLP_B2.pth
- Name: cyclemlp_b3
  In Collection: CycleMLP
  Config: configs/cls/cyclemlp_b3.py
  Metadata:
    Results Source: their stepsize-3 file; Table 2 has 82.6 at stepsize 7
    Parameters: 38385720
    FLOPs: 6830968832
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 82.4
  Weights: https://github.com/ShoufaChen/CycleMLP/releases/download/v0.1/CycleMLP_B3.pth
- Name: cyclemlp_b4
  In Collection: CycleMLP
  Config: configs/cls/cyclemlp_b4.py
  Metadata:
    Results Source: their stepsize-3 file; Table 2 has 83.0 at stepsize 7
    Parameters: 51796552
    FLOPs: 10027163648
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 83.0
  Weights: https://github.com/ShoufaChen/CycleMLP/releases/download/v0.1/CycleMLP_B4.pth
- Name: cyclemlp_b5
  In Collection: CycleMLP
  Config: configs/cls/cyclemlp_b5.py
  Metadata:
    Results Source: their stepsize-3 file; Table 2 has 83.1 at stepsize 7
    Parameters: 75747280
    FLOPs: 12232436736
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 83.2
  Weights: https://github.com/ShoufaChen/CycleMLP/releases/download/v0.1/CycleMLP_B5.pth
- Name: cyclemlp_tiny
  In Collection: CycleMLP
  Config: configs/cls/cyclemlp_tiny.py
  Metadata:
    Results Source: Table 2
    Parameters: 28269928
    FLOPs: 4380229632
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.3
- Name: cyclemlp_small
  In Collection: CycleMLP
  Config: configs/cls/cyclemlp_small.py
  Metadata:
    Results Source: Table 2
    Parameters: 49558888
    FLOPs: 8542027776
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 82.9
- Name: cyclemlp_base
  In Collection: CycleMLP
  Config: configs/cls/cyclemlp_base.py
  Metadata:
    Results Source: Table 2
    Parameters: 87705064
    FLOPs: 15165816832
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 83.4
- Name: t2t_vit_7
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_7.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 4255694
    FLOPs: 1146738176
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 71.7
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/71.7_T2T_ViT_7.pth.tar
- Name: t2t_vit_10
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_10.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 5834702
    FLOPs: 1516203008
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 75.2
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/75.2_T2T_ViT_10.pth.tar
- Name: t2t_vit_12
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_12.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 6887374
    FLOPs: 1762512896
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 76.5
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/76.5_T2T_ViT_12.pth.tar
- Name: t2t_vit_14
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_14.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 21465806
    FLOPs: 4783343104
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.5
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/81.5_T2T_ViT_14.pth.tar
- Name: t2t_vit_19
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_19.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 39085070
    FLOPs: 8479556736
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.9
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/81.9_T2T_ViT_19.pth.tar
- Name: t2t_vit_24
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_24.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 64000974
    FLOPs: 13661749248
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 82.3
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/82.3_T2T_ViT_24.pth.tar
- Name: t2t_vit_t_14
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_t_14.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 21465422
    FLOPs: 6088721920
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 81.7
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/81.7_T2T_ViTt_14.pth.tar
- Name: t2t_vit_t_19
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_t_19.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 39084686
    FLOPs: 9784935552
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 82.2
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/82.4_T2T_ViTt_19.pth.tar
- Name: t2t_vit_t_24
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_t_24.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 64000590
    FLOPs: 14967128064
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 82.6
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/82.6_T2T_ViTt_24.pth.tar
- Name: t2t_vit_14_384
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_14_384.py
  Metadata:
    Results Source: T2T-ViT paper
    Parameters: 21465806
    FLOPs: 16369780224
    Counted At: 384x384
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k
    Metrics:
      Top 1 Accuracy: 83.3
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/83.3_T2T_ViT_14.pth.tar
- Name: t2t_vit_14_cifar10
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_14_cifar10.py
  Metadata:
    Results Source: authors' release
    Parameters: 21084656
    FLOPs: 4782962944
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: CIFAR-10
    Metrics:
      Top 1 Accuracy: 98.3
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/cifar10_t2t-vit_14_98.3.pth
- Name: t2t_vit_14_cifar100
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_14_cifar100.py
  Metadata:
    Results Source: authors' release
    Parameters: 21119306
    FLOPs: 4782997504
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: CIFAR-100
    Metrics:
      Top 1 Accuracy: 88.4
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/cirfar100_t2t-vit-14_88.4.pth
- Name: t2t_vit_19_cifar10
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_19_cifar10.py
  Metadata:
    Results Source: authors' release
    Parameters: 38640560
    FLOPs: 8479113216
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: CIFAR-10
    Metrics:
      Top 1 Accuracy: 98.4
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/cifar10_t2t-vit_19_98.4.pth
- Name: t2t_vit_19_cifar100
  In Collection: T2T-ViT
  Config: configs/cls/t2t_vit_19_cifar100.py
  Metadata:
    Results Source: authors' release
    Parameters: 38680970
    FLOPs: 8479153536
    Counted At: 224x224
  Results:
  - Task: Image Classification
    Dataset: CIFAR-100
    Metrics:
      Top 1 Accuracy: 89.0
  Weights: https://github.com/yitu-opensource/T2T-ViT/releases/download/main/cifar100_t2t-vit-19_89.0.pth
- Name: cyclemlp_nano
  In Collection: CycleMLP
  Config: configs/cls/cyclemlp_nano.py
  Metadata:
    Parameters: 505020
    FLOPs: 94185728
    Counted At: 224x224
