"""The subcommands of `xkern`."""
