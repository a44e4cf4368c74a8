"""Runs the command line as `python -m onward`."""

from onward.cli import main

main()
