"""The published architectures as plain modules. They know nothing of data sets, scaling or files."""
