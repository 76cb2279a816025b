"""Writing a file so that its path holds either the old content or all of the new."""

import os
import secrets
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from multiop import signals
from multiop.errors import MultiopError

# Text takes long to write, and no library is harmed if that is interrupted.
INTERRUPTIBLE_SUFFIXES = (".csv",)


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
        # On Windows, tempfile takes a refusal for a clash of names, and tries others almost for ever.
        with signals.held():
            probe = _scratch_for(path)
            probe.touch(exist_ok=False)
            probe.unlink(missing_ok=True)
    except OSError as error:
        raise _cannot_write(path, error) from error


def _scratch_prefix(target: Path) -> str:
    return f".multiop-{zlib.crc32(os.fsencode(target.name)):08x}-"


def _scratch_for(path: Path) -> Path:
    target = path.resolve()
    return target.with_name(f"{_scratch_prefix(target)}{secrets.token_hex(4)}{path.suffix.lower()}")


def remove_leftovers(path: Path) -> None:
    """Delete the scratch files of a program that was killed while it wrote `path`."""
    target = path.resolve()
    for scratch in target.parent.glob(f"{_scratch_prefix(target)}*"):
        scratch.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same extension, which replaces `path` if the block succeeds.

    Signals wait until then: HDF5 calls back into Python as it writes, and crashes on an exception raised there.
    """
    check_writable(path)
    scratch = _scratch_for(path)
    with signals.held():
        try:
            with signals.released() if scratch.suffix in INTERRUPTIBLE_SUFFIXES else nullcontext():
                yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path.resolve())
        except OSError as error:
            raise _cannot_write(path, error) from error
        finally:
            scratch.unlink(missing_ok=True)


def save_or_rescue(save: Callable[[Path], None], path: Path) -> None:
    """Save what took long to make. If `path` cannot take it, save it elsewhere, and say where in the error."""
    try:
        remove_leftovers(path)
        save(path)
    except MultiopError as error:
        for folder in _refuges():
            refuge = folder / f"multiop-{secrets.token_hex(4)}" / path.name
            try:
                refuge.parent.mkdir(mode=0o700)
                save(refuge)
            except (OSError, MultiopError):
                with suppress(OSError):
                    refuge.parent.rmdir()
            else:
                raise MultiopError(
                    f"{error} Nothing is lost: it was saved as '{refuge}' instead. Move it to a lasting place."
                ) from error
        raise


def _refuges() -> Iterator[Path]:
    """Yield folders that may lie on other disks. The last is in memory, on Linux."""
    with suppress(OSError):
        yield Path(tempfile.gettempdir())
    with suppress(RuntimeError):
        yield Path.home()
    yield Path("/dev/shm")
