"""The node agent's rules. They do no I/O and read no clock. Start reading at `judge.py`."""
