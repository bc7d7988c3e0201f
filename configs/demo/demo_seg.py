_base_ = "../_base_/narrow_semantic_fpn.py"

randomness = dict(seed=0)
