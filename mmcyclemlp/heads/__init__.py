"""Faster and safer necks, heads and losses for stock models."""
