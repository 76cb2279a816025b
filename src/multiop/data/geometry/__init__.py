"""Where values lie: interpolation on grids, and meshes that are known by their nodes alone."""
