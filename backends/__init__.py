"""The built-in backends. Each is found through an entry point, as any other would be."""
