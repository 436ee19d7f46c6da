"""The jobs that wait: `lineup.py` reads a job's pods into a `need.py`, and `backlog.py` files it by that."""
