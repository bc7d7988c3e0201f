"""The one loader of models, and prediction."""
