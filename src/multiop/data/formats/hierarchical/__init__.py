"""HDF5 and Zarr, which hold arrays in groups, and the conventions that NetCDF shares with them."""
