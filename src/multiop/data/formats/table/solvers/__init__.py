"""Solvers' text exports.

To add a solver, write a module with `recognises(file)` and `read(file)`, which take a `TextFile`, and list it in
`SOLVERS` in `table/reader.py`. `fortran` is no reader: it rewrites Fortran's rows for the reader of CSV.
"""
