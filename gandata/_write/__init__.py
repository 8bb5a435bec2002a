"""What every writer shares: the gate, shards and their receipts, reuse, and the commit."""
