"""The paper's analyses, from configs and checkpoints."""
