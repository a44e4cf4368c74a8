"""The services that every worker runs now and then. Each is safe to run twice, so no leader is needed."""
