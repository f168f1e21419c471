"""The public ops: signature, validation, and the shape and type of each result."""
