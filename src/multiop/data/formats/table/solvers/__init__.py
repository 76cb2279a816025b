"""Solvers' text exports. Each solver's module says whether it `recognises` a file, and can `read` it."""
