"""The Python engine: it plans a batch, makes it, and makes the next ones ahead of their use."""
