"""A memory limit that includes the page cache. Without one, a large RAM hides the disk."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

VERSION_1 = Path("/sys/fs/cgroup/memory")


class LimitRefused(Exception):
    pass


def evict(files: Iterable[Path]) -> None:
    """Pages that are already cached count against whoever read them first."""
    for path in files:
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def memory_limit(limit_bytes: int, parent: Path | None) -> Iterator[list[str]]:
    """Yields the words that start a command in a new cgroup, which ends with the context."""
    parent = parent or own_version_1_group()
    if not parent:
        yield systemd_scope(limit_bytes)
        return
    group = parent / f"spillway-compare-{os.getpid()}"
    try:
        try:
            group.mkdir()
            set_limit(group, limit_bytes)
        except OSError as error:
            raise LimitRefused(error) from error
        launcher = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
        output_of([*launcher, "true"])
        yield launcher
    finally:
        if group.exists():
            group.rmdir()


def own_version_1_group() -> Path | None:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if "memory" in controllers.split(","):
            return VERSION_1 / path.lstrip("/")
    return None


def set_limit(group: Path, limit_bytes: int) -> None:
    if (group / "memory.limit_in_bytes").exists():
        (group / "memory.limit_in_bytes").write_text(str(limit_bytes))
        (group / "memory.swappiness").write_text("0")
    elif (group / "memory.max").exists():
        (group / "memory.max").write_text(str(limit_bytes))
        (group / "memory.swap.max").write_text("0")
    else:
        raise LimitRefused(f"{group.parent} gives its children no memory controller")


def systemd_scope(limit_bytes: int) -> list[str]:
    """In version 2, a group that holds processes, as ours does, cannot limit its children."""
    launcher = ["systemd-run", "--user", "--scope", "--quiet", "--collect"]
    launcher += ["-p", f"MemoryMax={limit_bytes}", "-p", "MemorySwapMax=0"]
    # systemd ignores the limit where the controller is not delegated to the user.
    show_limit = 'cat "/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)/memory.max"'
    if output_of([*launcher, "sh", "-c", show_limit]) == "max":
        raise LimitRefused("systemd-run did not apply MemoryMax")
    return launcher


def output_of(command: list[str]) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except OSError as error:
        raise LimitRefused(error) from error
    except subprocess.CalledProcessError as error:
        raise LimitRefused(error.stderr.strip()) from error
