"""Equations that have boundaries or no time, and their solver: implicit finite differences."""
