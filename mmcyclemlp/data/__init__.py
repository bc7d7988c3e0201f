"""Finding, checking, drawing and generating data sets."""
