"""A compiled kernel as a file: a checksum, a line that says what it is, and the binary."""

from __future__ import annotations

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_SUFFIX = ".xkern"
_DRAFT = ".draft-"
# A folder may hold others' files too, and many tools name theirs by a bare hash.
_OUR_NAMES = r"([0-9a-f]{64}|\.draft-\w+)\.xkern"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Opening a pipe would wait for a writer. Windows has neither of these two, and needs the third.
_NO_WAIT, _NO_LINK, _BINARY = (
    getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOFOLLOW", "O_BINARY")
)


class Label(NamedTuple):
    """What an entry was built for and by."""

    target: str
    compiler: str
    build: str  # A digest of the compiler's whole identity and of the headers.


class Entry(NamedTuple):
    label: Label
    binary: bytes


class Untrusted(Exception):
    """Someone else may have written a file. The message says how."""


def _checksum(key: str, content: bytes) -> bytes:
    # With the key inside, an entry under the wrong name counts as damaged too.
    return hashlib.sha256(key.encode() + content).digest()


def path_of(folder: Path, key: str) -> Path:
    return folder / f"{key}{_SUFFIX}"


def load(path: Path, shared: bool = False) -> Entry | None:
    """An entry, unless it is missing or damaged.

    It must be this user's or root's, or in a `shared` folder that folder's owner's. The open file
    is what is judged, so those who can write the folder can remove entries but not forge them.
    """
    try:
        flags = os.O_RDONLY | _NO_WAIT | _BINARY | (0 if shared else _NO_LINK)
        with open(path, "rb", opener=lambda name, _: os.open(name, flags)) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                return None
            _require_trusted(status, path.parent.stat().st_uid if shared else 0)
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(path.stem, content):
        return None
    line, _, binary = content.partition(b"\n")
    return Entry(Label(*line.decode().split("\t")), binary)


def _require_trusted(status: os.stat_result, other_owner: int) -> None:
    if os.name != "posix":  # On Windows, the folder's access list decides.
        return
    if status.st_uid not in (os.geteuid(), 0, other_owner):
        raise Untrusted("belong to another user")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise Untrusted("other users can write")


def make_folder(folder: Path, shared: bool = False) -> None:
    """All can enter the new folders on the way to a `shared` one, whatever the umask."""
    new = [each for each in (folder, *folder.parents) if shared and not each.exists()]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for each in new:
        each.chmod(0o755)


def store(path: Path, entry: Entry, shared: bool = False) -> None:
    """Write aside and rename, so that racing processes need no lock and see whole entries."""
    line = "\t".join(" ".join(part.split()) for part in entry.label)
    content = f"{line}\n".encode() + entry.binary
    make_folder(path.parent, shared)
    descriptor, draft = tempfile.mkstemp(_SUFFIX, _DRAFT, path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(_checksum(path.stem, content) + content)
        if shared:
            os.chmod(draft, 0o644)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """The entries in a folder, and the drafts that killed processes have left. Nothing else."""
    with suppress(FileNotFoundError), os.scandir(folder) as listing:
        for each in listing:
            if re.fullmatch(_OUR_NAMES, each.name) and each.is_file():
                with suppress(FileNotFoundError):  # Another process has just removed it.
                    yield folder / each.name, each.stat()


def label_of(path: Path, shared: bool = False) -> Label | None:
    """That of an entry that would be used."""
    with suppress(Untrusted):
        if entry := load(path, shared):
            return entry.label
    return None
