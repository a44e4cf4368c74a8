"""Everything that changes jobs. Start at `cycle`, which is one transaction of a worker."""
