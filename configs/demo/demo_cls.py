_base_ = "../_base_/narrow_classifier.py"

randomness = dict(seed=0)
