_base_ = "../_base_/nano_classifier.py"
