"""The disk cache of compiled kernels. Any failure here costs a compile, and nothing more."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    chosen = os.environ.get("XKERN_CACHE_DIR") or platformdirs.user_cache_dir("xkern")
    return Path(os.path.expanduser(chosen))  # Path's own method raises if there is no home.


def key_of(*parts: str) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode()).digest())
    return digest.hexdigest()


def _checksum(key: str, binary: bytes) -> bytes:
    # With the key inside, an entry under the wrong name counts as damaged too.
    return hashlib.sha256(key.encode() + binary).digest()


def read(key: str) -> bytes | None:
    """The binary stored under `key`, unless it is missing or damaged."""
    try:
        entry = (folder() / key).read_bytes()
    except OSError:
        return None
    binary = entry[_CHECKSUM_BYTES:]
    return binary if entry[:_CHECKSUM_BYTES] == _checksum(key, binary) else None


def write(key: str, binary: bytes) -> None:
    """Write aside and rename, so that racing processes need no lock and see whole entries."""
    with suppress(OSError):
        root = folder()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=root, prefix=".draft-")
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, binary) + binary)
            os.replace(draft, root / key)
        finally:
            Path(draft).unlink(missing_ok=True)
