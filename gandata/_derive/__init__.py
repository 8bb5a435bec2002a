"""`derive`: a dataset through a function, and into a new one."""
