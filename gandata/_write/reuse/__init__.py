"""Reusing what earlier runs wrote. `policy` decides what may be, and `earlier` fetches it."""
