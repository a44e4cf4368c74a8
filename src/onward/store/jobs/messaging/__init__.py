"""The messages that are sent to a job, and the items that it emits."""
