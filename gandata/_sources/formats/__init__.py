"""One module per format, each with `claim` and `read`."""
