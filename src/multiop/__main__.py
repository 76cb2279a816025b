"""Runs the command, as `python -m multiop`."""

from multiop.cli import main

main()
