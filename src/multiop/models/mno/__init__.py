"""This project's extensions of the multiple neural operator, one to a file, and their helpers."""
