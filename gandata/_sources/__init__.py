"""Sources. Each format is one module in `formats`, and one line in `detect.FORMATS`."""
