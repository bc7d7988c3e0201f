Models:
- Name: retinanet_cyclemlp_b1
  In Collection: CycleMLP
  Config: configs/det/retinanet_cyclemlp_b1.py
  Metadata:
    Results Source: Table 6
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 38.1
- Name: retinanet_cyclemlp_b2
  In Collection: CycleMLP
  Config: configs/det/retinanet_cyclemlp_b2.py
  Metadata:
    Results Source: Table 6
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 40.6
- Name: retinanet_cyclemlp_b3
  In Collection: CycleMLP
  Config: configs/det/retinanet_cyclemlp_b3.py
  Metadata:
    Results Source: Table 6
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 42.5
- Name: retinanet_cyclemlp_b4
  In Collection: CycleMLP
  Config: configs/det/retinanet_cyclemlp_b4.py
  Metadata:
    Results Source: Table 6
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 43.2
- Name: retinanet_cyclemlp_b5
  In Collection: CycleMLP
  Config: configs/det/retinanet_cyclemlp_b5.py
  Metadata:
    Results Source: Table 6
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 42.7
- Name: mask_rcnn_cyclemlp_b1
  In Collection: CycleMLP
  Config: configs/det/mask_rcnn_cyclemlp_b1.py
  Metadata:
    Results Source: Table 6
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 39.8
      mask AP: 37.0
- Name: mask_rcnn_cyclemlp_b2
  In Collection: CycleMLP
  Config: configs/det/mask_rcnn_cyclemlp_b2.py
  Metadata:
    Results Source: Table 6
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 42.1
      mask AP: 38.9
- Name: mask_rcnn_cyclemlp_b3
  In Collection: CycleMLP
  Config: configs/det/mask_rcnn_cyclemlp_b3.py
  Metadata:
    Results Source: Table 6
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 43.4
      mask AP: 39.5
- Name: mask_rcnn_cyclemlp_b4
  In Collection: CycleMLP
  Config: configs/det/mask_rcnn_cyclemlp_b4.py
  Metadata:
    Results Source: Table 6
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 44.1
      mask AP: 40.2
- Name: mask_rcnn_cyclemlp_b5
  In Collection: CycleMLP
  Config: configs/det/mask_rcnn_cyclemlp_b5.py
  Metadata:
    Results Source: Table 6
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 44.1
      mask AP: 40.1
- Name: mask_rcnn_cyclemlp_tiny
  In Collection: CycleMLP
  Config: configs/det/mask_rcnn_cyclemlp_tiny.py
  Metadata:
    Results Source: Table 7
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 46.4
      mask AP: 41.8
