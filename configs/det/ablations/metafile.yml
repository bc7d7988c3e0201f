Models:
- Name: mask_rcnn_cyclemlp_b2_channel_fc
  In Collection: CycleMLP
  Config: configs/det/ablations/mask_rcnn_cyclemlp_b2_channel_fc.py
  Metadata:
    Results Source: Table 1
    Parameters: 46457936
    FLOPs: 249123132416
    Counted At: 800x1280
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 35.0
