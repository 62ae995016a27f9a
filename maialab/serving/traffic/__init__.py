"""What arrives: `requests`, drawn from `workloads` or read from `traces`."""
