"""The memory limits of Linux control groups, which containers and job schedulers set."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
_MOUNT_DIRECTORY = Path("/sys/fs/cgroup")


class _CgroupInterface(NamedTuple):
    """The file names and the keys of memory.stat in one version of the cgroup interface."""

    subdirectory: str
    limit_file: str
    usage_file: str
    page_cache_keys: tuple[str, ...]


_VERSION_1 = _CgroupInterface(
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_VERSION_2 = _CgroupInterface("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def iter_cgroup_available_bytes() -> Iterator[int]:
    """Yield the available bytes of each cgroup that limits the memory of this process."""
    if not _MEMBERSHIP_PATH.exists():
        return
    for line in _MEMBERSHIP_PATH.read_text().splitlines():
        _, controllers, cgroup_name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        interface = _VERSION_1 if controllers else _VERSION_2
        cgroup = PurePosixPath(cgroup_name).relative_to("/")
        # The limits of ancestors also apply, and a container mounts its own cgroup as the root.
        for ancestor in (cgroup, *cgroup.parents):
            directory = _MOUNT_DIRECTORY / interface.subdirectory / ancestor
            n_available_bytes = _read_available_bytes(directory, interface)
            if n_available_bytes is not None:
                yield n_available_bytes


def _read_available_bytes(directory: Path, interface: _CgroupInterface) -> int | None:
    """Return the limit minus the unreclaimable usage, or None if there is no readable limit."""
    try:
        limit = (directory / interface.limit_file).read_text().strip()
        usage = (directory / interface.usage_file).read_text()
        statistics_lines = (directory / "memory.stat").read_text().splitlines()
    except OSError:
        return None
    if limit == "max":
        return None
    statistics = dict(line.split() for line in statistics_lines)
    n_page_cache_bytes = sum(int(statistics.get(key, 0)) for key in interface.page_cache_keys)
    return max(int(limit) - int(usage) + n_page_cache_bytes, 0)
