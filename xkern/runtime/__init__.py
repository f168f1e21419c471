"""What carries a call to a device: discovery, device choice, dispatch and compilation."""
