"""The driver API, with its failures as exceptions."""

from __future__ import annotations

from typing import Any

from cuda.bindings import driver as cu

from xkern.plugin import DeviceError, NotCurrent

__all__ = ["call", "cu", "failure"]


def failure(what: str, status: Any) -> DeviceError:
    words = cu.cuGetErrorString(status)[1] or b"unknown error"
    forked = status == cu.CUresult.CUDA_ERROR_NOT_INITIALIZED
    hint = " (a process forked from one that used CUDA cannot use it; start it with spawn)"
    elsewhere = status.name in ("CUDA_ERROR_INVALID_CONTEXT", "CUDA_ERROR_INVALID_HANDLE")
    error = NotCurrent if elsewhere else DeviceError
    return error(f"{what} failed with {status.name}: {words.decode()}{hint * forked}")


def call(function: Any, *arguments: Any) -> Any:
    """The result of a driver function, if it has one."""
    status, *results = function(*arguments)
    if status:
        raise failure(function.__name__, status)
    return results[0] if results else None
