"""Device primitives and tuned main loops for NVIDIA GPUs, as package data."""
