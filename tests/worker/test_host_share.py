"""A worker's share of the cores and the memory, in containers and on hosts with several cards."""

from types import SimpleNamespace

import pytest

from kerneljudge_worker.host_share import HostShare, host_share

VERSION_2 = {"proc/self/cgroup": "0::/pod/worker", "pod/cpu.max": "1600000 100000"}
VERSION_2 |= {"pod/worker/cpu.max": "max 100000", "pod/memory.max": "max", "pod/worker/memory.max": "64"}
VERSION_1 = {"proc/self/cgroup": "4:cpu,cpuacct:/docker/id\n3:memory:/docker/id\n1:name=systemd:/"}
VERSION_1 |= {"cpu,cpuacct/cpu.cfs_quota_us": "250000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}
VERSION_1 |= {"memory/memory.limit_in_bytes": "32"}
UNLIMITED = VERSION_1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "memory/memory.limit_in_bytes": "9" * 18}


@pytest.mark.parametrize(
    ("files", "cards", "cards_in_host", "expected"),
    [
        ({}, 1, 1, (64, 1024)),
        (UNLIMITED, 1, 1, (64, 1024)),
        (UNLIMITED, 8, 8, (8, 128)),
        (UNLIMITED, 1, 8, (8, 128)),
        (VERSION_2, 1, 1, (16, 64)),
        (VERSION_2, 4, 4, (4, 16)),
        (VERSION_2, 1, 2, (16, 64)),
        (VERSION_1, 1, 1, (2, 32)),
        (VERSION_1, 4, 4, (1, 8)),
    ],
)
def test_a_worker_gets_its_cards_share_of_the_container(
    tmp_path, monkeypatch, files, cards, cards_in_host, expected
):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=1024))
    for name, text in files.items():
        file = tmp_path / (name if name.startswith("proc") else f"sys/fs/cgroup/{name}")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
    assert host_share(cards, cards_in_host, tmp_path) == HostShare(*expected)
