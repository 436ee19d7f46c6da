"""`make soak`: churn and faults on a real control plane, and whether the scheduler's memory stays flat."""
