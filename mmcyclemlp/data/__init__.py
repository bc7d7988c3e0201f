"""Finding, checking and generating data sets."""
