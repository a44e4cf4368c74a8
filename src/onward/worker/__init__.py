"""The two kinds of process in a worker, supervisor and runner, and what they say to each other."""
