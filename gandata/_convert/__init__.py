"""`convert`: planning a source's examples into shards, on the launcher or on a cluster."""
