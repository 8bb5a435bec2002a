"""Images and labels that come in bulk, as arrays."""
