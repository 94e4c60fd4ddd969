import os

import pytest

from sagastream.runtime import resources, sizing
from sagastream.runtime.resources import Resources
from sagastream.schemas.errors import UsageError
from sagastream.schemas.settings import Settings

MIB, GIB = 1 << 20, 1 << 30
KAFKA = "kafka://127.0.0.1:9092"
V2 = "30 25 0:26 {root} {at} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = (
    "37 36 0:33 {root} {at}/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
    "40 36 0:36 {root} {at}/memory ro - cgroup cgroup rw,memory\n"
    "41 36 0:37 {root} {at}/pids ro - cgroup cgroup rw,pids"
)


def v1_files(folder, quota, memory):
    return {
        f"cpu,cpuacct/{folder}/cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{folder}/cpu.cfs_period_us": 100_000,
        f"memory/{folder}/memory.limit_in_bytes": memory,
    }


def v1_groups(path):
    return f"8:pids:/other\n4:memory:{path}\n1:cpu,cpuacct:{path}\n0::/"


CONTAINERS = {
    "v2": (V2, "/", "0::/", {"cpu.max": "250000 100000", "memory.max": GIB}, (2.5, GIB)),
    "v2 without limits": (V2, "/", "0::/", {"cpu.max": "max 100000", "memory.max": "max"}, (8, 64 * GIB)),
    "v2 throttled below its limit": (V2, "/", "0::/", {"memory.max": 2 * GIB, "memory.high": GIB}, (8, GIB)),
    "v2 with more cores than its affinity": (V2, "/", "0::/", {"cpu.max": "1600000 100000"}, (8, 64 * GIB)),
    "v2 under a tighter ancestor": (
        V2,
        "/",
        "0::/pods/a:b",
        {"pods/cpu.max": "50000 50000", "pods/a:b/cpu.max": "400000 100000", "pods/a:b/memory.max": GIB},
        (1, GIB),
    ),
    "v1 on a host": (V1, "/", v1_groups("/jobs/a"), v1_files("jobs/a", 300_000, GIB), (3, GIB)),
    "v1 in Docker": (V1, "/docker/a", v1_groups("/docker/a"), v1_files(".", 50_000, GIB), (0.5, GIB)),
    "v1 in a namespace": (V1, "/docker/a", v1_groups("/"), v1_files(".", 200_000, GIB), (2, GIB)),
    "v1 without limits": (V1, "/", v1_groups("/"), v1_files(".", -1, 9223372036854771712), (8, 64 * GIB)),
    "no cgroups": ("22 1 8:1 / / rw - ext4 /dev/sda1 rw", "/", "", {}, (8, 64 * GIB)),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_tightest_limit_counts(container, tmp_path, monkeypatch):
    mounts, root, groups, files, expected = CONTAINERS[container]
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 16 * MIB, "SC_PAGE_SIZE": 4_096}.get)
    (tmp_path / "cgroup").write_text(groups)
    (tmp_path / "mountinfo").write_text(mounts.format(root=root, at=tmp_path / "fs"))
    for name, content in files.items():
        (file := tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{content}\n")
    assert resources.available(tmp_path) == expected


def test_this_machine_has_room_for_this_process():
    cores, memory = resources.available()
    assert 0 < cores <= os.cpu_count() and 0 < resources.resident_bytes() < memory


@pytest.mark.parametrize(
    ("cores", "memory", "loaded", "expected"),
    [
        (4, 8 * GIB, 70 * MIB, 4),
        (2.9, 8 * GIB, 70 * MIB, 2),
        (0.25, 8 * GIB, 70 * MIB, 1),
        (16, GIB, 70 * MIB, 2),
        (16, 128 * MIB, 70 * MIB, 1),
        (16, 8 * GIB, 2 * GIB, 2),  # an app that loads a model
    ],
)
def test_auto_fits_both_the_cores_and_the_memory(cores, memory, loaded, expected, monkeypatch):
    monkeypatch.setattr(resources, "available", lambda: Resources(cores, memory))
    monkeypatch.setattr(resources, "resident_bytes", lambda: loaded)
    assert sizing.wanted(Settings(url=KAFKA, processes="auto"), ["processor"]) == expected


def test_one_process_runs_by_default_and_where_more_would_have_no_work(monkeypatch):
    monkeypatch.setattr(resources, "available", lambda: Resources(8, 64 * GIB))
    assert sizing.wanted(Settings(url=KAFKA), ["processor"]) == 1
    assert sizing.wanted(Settings(processes="auto"), ["processor"]) == 1
    assert sizing.wanted(Settings(url=KAFKA, processes=4), ["sink"]) == 1


def test_the_embedded_host_refuses_several():
    with pytest.raises(UsageError, match="2 processes need Kafka"):
        sizing.wanted(Settings(processes=2), ["processor"])
