"""Connections that belong to the caller. Onward runs statements on them, and never ends their transaction.

No driver is imported here: an object can only be of a library that the program has loaded already.
"""
