"""Meshes that are known by their nodes alone: their shape, their gaps and how they deform."""
