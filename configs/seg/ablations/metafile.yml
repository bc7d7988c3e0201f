Models:
- Name: fpn_cyclemlp_b2_channel_fc
  In Collection: CycleMLP
  Config: configs/seg/ablations/fpn_cyclemlp_b2_channel_fc.py
  Metadata:
    Results Source: Table 1
    Parameters: 30557174
    FLOPs: 41683812352
    Counted At: 512x512
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU: 36.3
- Name: fpn_cyclemlp_b2_step3
  In Collection: CycleMLP
  Config: configs/seg/ablations/fpn_cyclemlp_b2_step3.py
  Metadata:
    Results Source: Table 5
    Parameters: 30557174
    FLOPs: 41683812352
    Counted At: 512x512
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU: 42.4
- Name: fpn_cyclemlp_b2_step5
  In Collection: CycleMLP
  Config: configs/seg/ablations/fpn_cyclemlp_b2_step5.py
  Metadata:
    Results Source: Table 5
    Parameters: 30557174
    FLOPs: 41683812352
    Counted At: 512x512
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU: 43.2
- Name: fpn_cyclemlp_b2_step7
  In Collection: CycleMLP
  Config: configs/seg/ablations/fpn_cyclemlp_b2_step7.py
  Metadata:
    Results Source: Table 5
    Parameters: 30557174
    FLOPs: 41683812352
    Counted At: 512x512
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU: 43.9
- Name: fpn_cyclemlp_b2_step9
  In Collection: CycleMLP
  Config: configs/seg/ablations/fpn_cyclemlp_b2_step9.py
  Metadata:
    Results Source: Table 5
    Parameters: 30557174
    FLOPs: 41683812352
    Counted At: 512x512
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU: 43.2
- Name: fpn_cyclemlp_b2_step7x2
  In Collection: CycleMLP
  Config: configs/seg/ablations/fpn_cyclemlp_b2_step7x2.py
  Metadata:
    Results Source: Table 15
    Parameters: 30557174
    FLOPs: 41683812352
    Counted At: 512x512
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU: 43.4
- Name: fpn_cyclemlp_b2_step7x3
  In Collection: CycleMLP
  Config: configs/seg/ablations/fpn_cyclemlp_b2_step7x3.py
  Metadata:
    Results Source: Table 15
    Parameters: 30557174
    FLOPs: 41683812352
    Counted At: 512x512
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU: 42.7
- Name: fpn_cyclemlp_b2_step4x4
  In Collection: CycleMLP
  Config: configs/seg/ablations/fpn_cyclemlp_b2_step4x4.py
  Metadata:
    Results Source: Table 15
    Parameters: 30557174
    FLOPs: 41683812352
    Counted At: 512x512
  Results:
  - Task: Semantic Segmentation
    Dataset: ADE20K
    Metrics:
      mIoU: 43.1
