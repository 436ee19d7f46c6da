"""`lahar simulate`: the real cycle on a virtual clock. Start reading at `engine.py`."""
