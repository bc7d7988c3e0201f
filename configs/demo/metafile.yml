Models:
- Name: demo_det
  In Collection: CycleMLP
  Config: configs/demo/demo_det.py
  Metadata:
    Parameters: 630670
    FLOPs: 6463316288
    Counted At: 800x1280
- Name: demo_cls
  In Collection: CycleMLP
  Config: configs/demo/demo_cls.py
  Metadata:
    Parameters: 462522
    FLOPs: 95475776
    Counted At: 224x224
- Name: demo_seg
  In Collection: CycleMLP
  Config: configs/demo/demo_seg.py
  Metadata:
    Parameters: 480248
    FLOPs: 1084641088
    Counted At: 512x512
