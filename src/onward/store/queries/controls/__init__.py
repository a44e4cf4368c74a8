"""Reads what an operator steers at run time: tenants, overrides of limits, and breakers."""
