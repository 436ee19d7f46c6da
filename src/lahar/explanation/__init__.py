"""`lahar explain`: why a job waits, what would start it, and when. Start reading at `explainer.py`."""
