"""CPU kernels for necks, heads and losses. The backbones use none of them."""
