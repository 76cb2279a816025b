"""One HTML page on a surrogate's errors."""
