"""Finding the files of a source, and what their names mean."""
