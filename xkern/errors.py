"""Failures that are not the caller's mistake. Mistakes raise TypeError or ValueError."""


class XkernError(Exception):
    """The base of xkern's own errors."""


class BackendUnavailable(XkernError):
    """A backend or device cannot be used. The message gives the cause and the remedy."""


class NoHardware(BackendUnavailable):
    """A backend has none of its hardware in this machine, which merits no warning."""


class Unsupported(BackendUnavailable):
    """A call is outside what its device's backend declares that it can do."""


class CompileError(XkernError):
    """The compiler rejected a kernel. `log` holds what it said."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message, log)
        self.log = log

    def __str__(self) -> str:
        return "\n".join(self.args).rstrip()


class DeviceError(XkernError):
    """The driver reported a failure. The message holds its words."""


class NotCurrent(DeviceError):
    """A driver refused some work, as it does if the device is not this thread's current one."""
