"""The later transactions of cascades, and the actions that may need them. See `workflows/cascades.py`."""
