"""From files and arrays to checked samples, in which every variable has a role."""
