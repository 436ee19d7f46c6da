"""The books that `actions/enqueue.py` and the plugins consult: what admitted jobs have been told they can have."""
