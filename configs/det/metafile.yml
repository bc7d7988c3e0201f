Models:
- Name: retinanet_cyclemlp_b1
  In Collection: CycleMLP
  Config: configs/det/retinanet_cyclemlp_b1.py
  Metadata:
    Results Source: Table 6, stepsize 7
    Parameters: 24893268
    FLOPs: 194785036288
    Counted At: 800x1280
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 38.1
- Name: retinanet_cyclemlp_b2
  In Collection: CycleMLP
  Config: configs/det/retinanet_cyclemlp_b2.py
  Metadata:
    Results Source: Table 6, stepsize 7
    Parameters: 36540372
    FLOPs: 230568585216
    Counted At: 800x1280
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 40.6
- Name: retinanet_cyclemlp_b3
  In Collection: CycleMLP
  Config: configs/det/retinanet_cyclemlp_b3.py
  Metadata:
    Results Source: Table 6, stepsize 7
    Parameters: 48123588
    FLOPs: 290862544896
    Counted At: 800x1280
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 42.5
- Name: retinanet_cyclemlp_b4
  In Collection: CycleMLP
  Config: configs/det/retinanet_cyclemlp_b4.py
  Metadata:
    Results Source: Table 6, stepsize 7
    Parameters: 61534420
    FLOPs: 356071852032
    Counted At: 800x1280
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 43.2
- Name: retinanet_cyclemlp_b5
  In Collection: CycleMLP
  Config: configs/det/retinanet_cyclemlp_b5.py
  Metadata:
    Results Source: Table 6, stepsize 7
    Parameters: 85917532
    FLOPs: 401584051200
    Counted At: 800x1280
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 42.7
- Name: mask_rcnn_cyclemlp_b1
  In Collection: CycleMLP
  Config: configs/det/mask_rcnn_cyclemlp_b1.py
  Metadata:
    Results Source: Table 6, stepsize 7
    Parameters: 34810832
    FLOPs: 213339583488
    Counted At: 800x1280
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
    Results Source: Table 6, stepsize 7
    Parameters: 46457936
    FLOPs: 249123132416
    Counted At: 800x1280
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
    Results Source: Table 6, stepsize 7
    Parameters: 58041152
    FLOPs: 309417092096
    Counted At: 800x1280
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
    Results Source: Table 6, stepsize 7
    Parameters: 71451984
    FLOPs: 374626399232
    Counted At: 800x1280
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
    Results Source: Table 6, stepsize 7
    Parameters: 95253528
    FLOPs: 420509532160
    Counted At: 800x1280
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
    Parameters: 47776176
    FLOPs: 260366832640
    Counted At: 800x1280
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 46.4
      mask AP: 41.8
- Name: retinanet_cyclemlp_nano
  In Collection: CycleMLP
  Config: configs/det/retinanet_cyclemlp_nano.py
  Metadata:
    Parameters: 569960
    FLOPs: 4913627904
    Counted At: 800x1280
- Name: mask_rcnn_cyclemlp_nano
  In Collection: CycleMLP
  Config: configs/det/mask_rcnn_cyclemlp_nano.py
  Metadata:
    Parameters: 685438
    FLOPs: 4471944704
    Counted At: 800x1280
