Models:
- Name: demo_det
  In Collection: CycleMLP
  Config: configs/demo/demo_det.py
  Metadata:
    Parameters: 569960
    FLOPs: 4913627904
    Counted At: 800x1280
- Name: demo_cls
  In Collection: CycleMLP
  Config: configs/demo/demo_cls.py
  Metadata:
    Parameters: 505020
    FLOPs: 94185728
    Counted At: 224x224
- Name: demo_seg
  In Collection: CycleMLP
  Config: configs/demo/demo_seg.py
  Metadata:
    Parameters: 492042
    FLOPs: 1082158336
    Counted At: 512x512
