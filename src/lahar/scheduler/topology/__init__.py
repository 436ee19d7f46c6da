"""Network domains and subgroups: `counting.py` says where a job could fit, and `siting.py` puts it there."""
