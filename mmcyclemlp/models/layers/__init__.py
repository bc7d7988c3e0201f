"""The parts of the backbones. Apart from ``CycleFC``, they take channels-last tensors."""
