"""Records by index: `Reader`, joins, mixes and the cache."""
