"""The jobs that wait: `pending_pods.py` reads a job's pods into a `need.py`, and `backlog.py` files it by that."""
