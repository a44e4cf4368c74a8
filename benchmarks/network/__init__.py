"""Benchmarks with the database a network away, behind a proxy on loopback that adds the delay."""
