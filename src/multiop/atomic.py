"""Writing a file so that its path holds either the old content or all of the new."""

import os
import secrets
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from multiop.errors import MultiopError


def _cannot_write(path: Path, error: OSError) -> MultiopError:
    reason = os.strerror(error.errno) if error.errno else error
    return MultiopError(f"Cannot write '{path}': {reason}. Choose another path.")


def check_writable(path: Path) -> None:
    """Fail now, rather than after the work that `path` is to hold."""
    try:
        if path.exists() and not path.is_file():
            raise MultiopError(f"Cannot write '{path}': it is a folder or a device. Give the name of a file.")
        if not path.resolve().parent.is_dir():
            raise MultiopError(
                f"Cannot write '{path}': the folder '{path.parent}' does not exist. Create it, or choose another path."
            )
        if path.exists() and not os.access(path, os.W_OK):
            raise MultiopError(f"Cannot write '{path}': the file is read-only. Choose another path.")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise _cannot_write(path, error) from error


def _scratch_prefix(target: Path) -> str:
    return f".multiop-{zlib.crc32(os.fsencode(target.name)):08x}-"


def remove_leftovers(path: Path) -> None:
    """Those of a program that was killed while it wrote `path`."""
    target = path.resolve()
    for scratch in target.parent.glob(f"{_scratch_prefix(target)}*"):
        scratch.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same extension, which replaces `path` if the block succeeds."""
    check_writable(path)
    target = path.resolve()
    scratch = target.with_name(f"{_scratch_prefix(target)}{secrets.token_hex(4)}{path.suffix.lower()}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        scratch.unlink(missing_ok=True)
