"""Rendering: from examples to records, and from records to a shard."""
