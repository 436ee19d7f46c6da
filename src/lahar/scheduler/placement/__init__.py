"""Finding nodes. `search.py` leads, `attempt.py` tries one order of pods, and `placer.py` chooses each node."""
