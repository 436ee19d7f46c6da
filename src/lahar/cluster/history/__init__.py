"""What the scheduler remembers of jobs that have run: who used how much, for how long, and under which time limits.

All else in the cluster's state can be read again from its objects. This cannot, since pods are deleted, so a driver
stores it and gives it to the next process. Here it is only counted, with no I/O and no clock.

The invariant is that nothing ticks. Between two changes of what a job holds, its usage follows from a formula, so a
cluster in which nothing starts or ends costs no work. Start reading at `history.py`.
"""
