"""A run from its flags to its end: settings, data, work directory and launch."""
