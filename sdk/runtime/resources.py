"""The cores and memory that this process may use: the machine's, or less where its container sets limits."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Resources(NamedTuple):
    cores: float
    memory: int  # bytes


def available(proc: Path = Path("/proc/self")) -> Resources:
    cores: list[float] = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    memory = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _control_groups(proc):
        for quota in (_numbers(group, "cpu.max"), _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")):
            if len(quota) == 2:
                cores.append(quota[0] / quota[1])
        memory += _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
    return Resources(min(cores), min(memory))


def resident_bytes() -> int:
    """Of this process, or 0 where the system doesn't say."""
    pages = _read(Path("/proc/self/statm")).split()
    return int(pages[1]) * os.sysconf("SC_PAGE_SIZE") if pages else 0


def _control_groups(proc: Path) -> Iterator[Path]:
    """The folders of this process's cgroups, v1 and v2, and of their ancestors, whose limits bind it too."""
    memberships = [line.split(":", 2) for line in _read(proc / "cgroup").splitlines()]
    paths = {name: Path(path) for _, names, path in memberships for name in names.split(",")}  # v2's name is ""
    for line in _read(proc / "mountinfo").splitlines():
        fields = line.split(" ")
        (root, mounted_at), kind, options = fields[3:5], fields[-3], fields[-1].split(",")
        controllers = {"cgroup2": {""}, "cgroup": {"cpu", "memory"}.intersection(options)}.get(kind, set())
        for path in (paths[name] for name in controllers if name in paths):
            # A container is often shown only its own part of the tree, under the host's name for it.
            inside = path.relative_to(root) if path.is_relative_to(root) else Path()
            yield from (mounted_at / folder for folder in (inside, *inside.parents))


def _numbers(folder: Path, *files: str) -> list[int]:
    """Without `max` and -1, which mean that there is no limit."""
    return [int(word) for file in files for word in _read(folder / file).split() if word.isdecimal()]


def _read(file: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""
