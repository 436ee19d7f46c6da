"""Reads traces and manifests into a `Scenario`.

There is a reader for each format (`job_list.py` for CSV, `sacct.py`, `swf.py`, and `submissions.py` for manifests), and
`loading.py` puts them together. `gpus.py`, `models.py`, `taints.py` and `racks.py` fit a trace's jobs to the nodes.

Traces are often edited by hand or in spreadsheets, and a misread number would silently change every figure. So whatever
could be read in two ways is refused, with its file and line.
"""
