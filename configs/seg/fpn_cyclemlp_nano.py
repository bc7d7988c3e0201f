_base_ = "../_base_/nano_semantic_fpn.py"
