"""The sweep: hundreds of drawn cases that nobody tuned for, each beside eager PyTorch."""
