"""The `hip` backend: AMD and Hygon GPUs, through the HIP runtime and hiprtc."""
