"""Where compiled kernels are kept: the user's own cache, and precompiled folders, which are only
read. A failure of either costs a compile, and nothing more.
"""

from __future__ import annotations

import hashlib
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path

import platformdirs

from . import entries
from .entries import Entry, Label

DEFAULT_SIZE = 2**30

_reported: set[object] = set()


def folder() -> Path:
    return _expanded(os.environ.get("XKERN_CACHE_DIR") or platformdirs.user_cache_dir("xkern"))


def precompiled_folders() -> list[Path]:
    listed = os.environ.get("XKERN_PRECOMPILED", "").split(os.pathsep)
    return [_expanded(each) for each in listed if each]


def _expanded(path: str) -> Path:
    return Path(os.path.expanduser(path))  # Path's own method raises if there is no home.


def size_limit() -> int:
    text = os.environ.get("XKERN_CACHE_SIZE", "").strip()
    if not text:
        return DEFAULT_SIZE
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *(?:([kmgt])i?)?b?", text.lower())
    if not match:
        raise ValueError(f"XKERN_CACHE_SIZE is {text!r}; it must be a size such as 500M or 2G")
    return int(float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " ")))


def key_of(*parts: str) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode()).digest())
    return digest.hexdigest()


def read(key: str) -> Entry | None:
    """The entry of `key`, if there is one that is whole and can be trusted."""
    size_limit()  # A bad setting fails a process as it starts, and not at some later compile.
    for root in precompiled_folders():
        if entry := _read(entries.path_of(root, key), shared=True):
            return entry
    path = entries.path_of(folder(), key)
    if entry := _read(path, shared=False):
        with suppress(OSError):
            os.utime(path)  # For `trim`.
    return entry


def _read(path: Path, shared: bool) -> Entry | None:
    try:
        return entries.load(path, shared)
    except entries.Untrusted as fault:
        message = (
            f"xkern passes over the kernels in {path.parent} that {fault}, as it would run their"
            " code. Give each user an XKERN_CACHE_DIR; to share kernels, name a folder that only"
            " its owner can write in XKERN_PRECOMPILED"
        )
        if _is_news(message):
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None


def write(key: str, entry: Entry) -> None:
    root, limit = folder(), size_limit()
    with suppress(OSError):
        entries.store(entries.path_of(root, key), entry)
        trim(root, limit)


def trim(root: Path, limit: int) -> None:
    """Remove the entries that have lain unused the longest, until the rest fit."""
    total = 0
    for path, status in sorted(entries.files(root), key=lambda each: -each[1].st_mtime_ns):
        total += status.st_size
        if total > limit:
            with suppress(OSError):
                path.unlink()


def warn_if_precompiled_in_vain(label: Label) -> None:
    """After a compile: tell one who named precompiled folders if nothing in them can ever serve."""
    roots = precompiled_folders()
    if not roots or not _is_news((label, *roots)):
        return
    found: set[Label | None] = set()
    for root in roots:
        with suppress(OSError):
            found.update(entries.label_of(path, shared=True) for path, _ in entries.files(root))
    if reason := _mismatch(label, set(filter(None, found))):
        message = f"xkern is compiling, since XKERN_PRECOMPILED ({', '.join(map(str, roots))})"
        warnings.warn(f"{message} has {reason}", RuntimeWarning, stacklevel=1)


def _mismatch(wanted: Label, found: set[Label]) -> str | None:
    if wanted in found:
        return None
    if not found:
        return "no kernels that this user can read and trust"
    compilers = {each.compiler for each in found if each.target == wanted.target}
    if not compilers:
        targets = ", ".join(sorted({each.target for each in found}))
        return f"kernels for {targets}, and none for {wanted.target}"
    if wanted.compiler not in compilers:
        return f"kernels from {', '.join(sorted(compilers))}, and this is {wanted.compiler}"
    return "kernels from another version of xkern, or with other options for the compiler"


def _is_news(subject: object) -> bool:
    is_news = subject not in _reported
    _reported.add(subject)
    return is_news
