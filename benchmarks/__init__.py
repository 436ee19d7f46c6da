"""Measures Lahar. Run `make bench` on a machine that is doing nothing else."""
