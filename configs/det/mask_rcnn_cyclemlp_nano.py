_base_ = "../_base_/nano_mask_rcnn.py"
