"""Which example comes when. These are pure functions, with no I/O."""
