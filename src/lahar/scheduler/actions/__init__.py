"""The phases of a cycle. Each decides what to try and for whom, and does it through the `Cycle`.

Most are the actions that a configuration names. `resume.py` and `repair_gangs.py` are built in, and see to what earlier
cycles have left unfinished. All that go through waiting jobs in some order use the one loop in `loop.py`.

The actions run in the configured order, and one rule holds across them: a lesser job never takes room that a greater
one would get later in the same cycle. `early_preemption.py` has the steps that run out of order to keep it.
"""
