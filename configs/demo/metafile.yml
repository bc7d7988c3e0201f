Models:
- Name: demo_det
  In Collection: CycleMLP
  Config: configs/demo/demo_det.py
  Metadata: {}
- Name: demo_cls
  In Collection: CycleMLP
  Config: configs/demo/demo_cls.py
  Metadata: {}
- Name: demo_seg
  In Collection: CycleMLP
  Config: configs/demo/demo_seg.py
  Metadata: {}
