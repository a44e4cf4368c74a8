"""Fails a real Patroni cluster over under load, and checks that nothing is lost. See docs/failover.md."""
