"""What the variables are: their roles, axes and coordinates, and how they are read from files."""
