"""What `multiop inspect` says of data files."""
