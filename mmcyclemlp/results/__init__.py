"""Predictions and pictures on disk."""
