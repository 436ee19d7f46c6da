"""`lahar agent`: sensors feed the rules in `lahar.pressure`, whose verdicts are carried out. Start at `agent.py`."""
