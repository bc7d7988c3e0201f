Models:
- Name: fpn_cyclemlp_b1
  In Collection: CycleMLP
  Config: configs/seg/fpn_cyclemlp_b1.py
  Metadata:
    Results Source: Table 8, stepsize 7
    Parameters: 18910070
    FLOPs: 32522559488
    Counted At: 512x512
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU: 40.8
- Name: fpn_cyclemlp_b2
  In Collection: CycleMLP
  Config: configs/seg/fpn_cyclemlp_b2.py
  Metadata:
    Results Source: Table 8, stepsize 7
    Parameters: 30557174
    FLOPs: 41683812352
    Counted At: 512x512
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU: 43.4
- Name: fpn_cyclemlp_b3
  In Collection: CycleMLP
  Config: configs/seg/fpn_cyclemlp_b3.py
  Metadata:
    Results Source: Table 8, stepsize 7
    Parameters: 42140390
    FLOPs: 57119690752
    Counted At: 512x512
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU: 44.3
- Name: fpn_cyclemlp_b4
  In Collection: CycleMLP
  Config: configs/seg/fpn_cyclemlp_b4.py
  Metadata:
    Results Source: Table 8, stepsize 7
    Parameters: 55551222
    FLOPs: 73814007808
    Counted At: 512x512
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU: 45.1
- Name: fpn_cyclemlp_b5
  In Collection: CycleMLP
  Config: configs/seg/fpn_cyclemlp_b5.py
  Metadata:
    Results Source: Table 8, stepsize 7
    Parameters: 79352766
    FLOPs: 85561420800
    Counted At: 512x512
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU: 45.5
- Name: upernet_cyclemlp_tiny
  In Collection: CycleMLP
  Config: configs/seg/upernet_cyclemlp_tiny.py
  Metadata:
    Results Source: Table 9
    Parameters: 59923436
    FLOPs: 936911831040
    Counted At: 512x2048
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU(ms+flip): 47.1
- Name: upernet_cyclemlp_small
  In Collection: CycleMLP
  Config: configs/seg/upernet_cyclemlp_small.py
  Metadata:
    Results Source: Table 9
    Parameters: 81212396
    FLOPs: 1023884918784
    Counted At: 512x2048
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU(ms+flip): 49.6
- Name: upernet_cyclemlp_base
  In Collection: CycleMLP
  Config: configs/seg/upernet_cyclemlp_base.py
  Metadata:
    Results Source: Table 9
    Parameters: 121216556
    FLOPs: 1165396803584
    Counted At: 512x2048
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU(ms+flip): 49.7
- Name: upernet_t2t_vit_14
  In Collection: T2T-ViT
  Config: configs/seg/upernet_t2t_vit_14.py
  Metadata:
    Parameters: 57095442
    FLOPs: 1244069440000
    Counted At: 512x2048
- Name: fpn_cyclemlp_nano
  In Collection: CycleMLP
  Config: configs/seg/fpn_cyclemlp_nano.py
  Metadata:
    Parameters: 492042
    FLOPs: 1082158336
    Counted At: 512x512
