"""The intermediate representation that the compilers read and build: circuits and layered networks."""
