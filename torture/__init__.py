"""Runs a mixed workload under injected faults, and checks what happened. See docs/torture.md."""
