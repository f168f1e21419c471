"""Device primitives for AMD and Hygon GPUs, as package data."""
