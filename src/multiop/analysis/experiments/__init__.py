"""Designs of experiments: choosing the runs, and running the user's solver on them."""
