"""Background jobs and workflows that survive failure and are safe to run twice."""
