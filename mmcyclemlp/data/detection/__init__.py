"""Boxes and instance masks. Each format has a reader that gives ``records``; ``reader`` finds and checks them."""
