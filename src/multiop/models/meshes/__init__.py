"""Models for studies in which each design has its own mesh: `mesh-mno` with its features, and morphing."""
