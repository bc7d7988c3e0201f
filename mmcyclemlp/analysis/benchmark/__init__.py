"""Our models, timed beside the released formulation and other backbones."""
