"""Benchmarks. `python -m benchmarks --help` lists them; `make bench` runs `compare`."""
