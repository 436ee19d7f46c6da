"""Replays a workload on a virtual clock, for `lahar simulate` and for the estimates of `lahar explain`.

A simulation is worth trusting only if it decides as the real scheduler does. So it has no model of the scheduler: it
runs the real cycle on a real `Cluster`, and imitates only the world around them. Nothing is random, so the same input
always gives the same figures.

`traces/` reads files into a `Scenario`. `engine.py` is the event loop, and the place to start reading. `replay.py` runs
one scenario through it and works out the figures.
"""
