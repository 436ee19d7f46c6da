"""Files to a workload: one reader to a format, and `loading.py`, which puts them together."""
