"""The reads that only the dashboard needs."""
