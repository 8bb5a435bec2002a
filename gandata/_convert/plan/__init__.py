"""Planning: which examples there are, what their schema is, and which shard each goes to."""
