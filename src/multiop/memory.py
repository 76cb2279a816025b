"""How much memory this process may use, how running out of it shows, and handing it back."""

import functools
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath

# PyTorch reports a failed allocation on the CPU, and some on a GPU, as a plain RuntimeError.
ALLOCATION_FAILURES = ("DefaultCPUAllocator", "std::bad_alloc", "out of memory")


def memory_limit() -> int:
    """Return the least of the machine's memory, its container's or job's limit, and this process's own, in bytes."""
    return min([_machine_limit(), *_process_limits()])


@functools.cache
def _machine_limit() -> int:
    import psutil

    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def _process_limits() -> list[int]:
    if sys.platform == "win32":
        return []
    import resource

    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return [limit for limit in limits if limit != resource.RLIM_INFINITY]


def cgroup_limits(membership: Path, mount: Path) -> list[int]:
    """Return the limits of this process's control group and of those above it, in version 1 or 2 of Linux's layout."""
    try:
        lines = membership.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
    limits = []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers:
            root, file = mount, "memory.max"
        elif "memory" in controllers.split(","):
            root, file = mount / "memory", "memory.limit_in_bytes"
        else:
            continue
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            # A container sees only some levels, and a level with no limit holds the word "max".
            with suppress(OSError, ValueError):
                limits.append(int((root / level / file).read_text()))
    return limits


def release_freed_memory() -> None:
    """Hand freed memory back to the system, before a large allocation that could not reuse its scattered pieces."""
    if sys.platform == "linux":
        import ctypes

        # Only glibc has this function.
        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).malloc_trim(0)


def shortage_message(error: BaseException) -> str | None:
    """Return what to tell the user if the error says that memory ran out, and otherwise None."""
    text = str(error)
    is_from_pytorch = type(error).__name__ == "OutOfMemoryError"
    is_failed_allocation = isinstance(error, RuntimeError) and any(sign in text for sign in ALLOCATION_FAILURES)
    if not (isinstance(error, MemoryError) or is_from_pytorch or is_failed_allocation):
        return None
    fix = "Use fewer samples or points, or train with a smaller --memory or --batch-size."
    if "CUDA" in text or "MPS" in text:
        return f"The GPU ran out of memory. {fix} --device cpu uses the machine's memory instead."
    return f"This process ran out of memory, of which it may use {memory_limit() / 1e9:.1f} GB. {fix}"
