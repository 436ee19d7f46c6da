"""`make soak`: churn, faults and failover on a real control plane, and whether memory stays flat."""
