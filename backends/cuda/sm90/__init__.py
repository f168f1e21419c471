"""Plans of the kernels that are written for Hopper alone."""
