"""The few repairs to mmcv and mmengine. Each module gives its reason."""
