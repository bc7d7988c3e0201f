_base_ = "../_base_/nano_retinanet.py"
