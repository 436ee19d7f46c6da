"""Room that is kept for a job at the earliest time it will fit, and who may use that room until then.

`timeline.py` knows when pods will leave, `outlook.py` what is free by then, and `forecast.py` when that is enough.
`planner.py` makes a reservation of that, in which `kept_nodes.py` and `allowance.py` keep the nodes and the queue's
limits. `book.py` holds other jobs to them, and `actions/reserving_line.py` says who reserves. Between
queues, that goes by `standing.py` and `oversized.py`.
"""
