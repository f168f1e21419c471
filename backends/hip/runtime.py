"""The HIP runtime's API, with its failures as exceptions."""

from __future__ import annotations

from typing import Any

from rocm.bindings import hip

from xkern.plugin import DeviceError

__all__ = ["call", "failure", "hip"]


def failure(what: str, status: Any) -> DeviceError:
    # The runtime keeps the error, and PyTorch's next check would take it for its own.
    hip.hipGetLastError()
    return DeviceError(f"{what} failed with {status.name}: {hip.hipGetErrorString(status)[1]}")


def call(function: Any, *arguments: Any) -> Any:
    """The result of a runtime function, if it has one."""
    status, *results = function(*arguments)
    if status:
        raise failure(function.__name__, status)
    return results[0] if results else None
