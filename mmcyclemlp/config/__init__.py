"""Reading a config, and who set what in it."""
