_base_ = "../_base_/narrow_retinanet.py"

randomness = dict(seed=0)
