"""The cache on disk that holds builds and results."""

import multiprocessing
import os
import signal

import pytest

from kerneljudge_worker.disk_cache import DiskCache


def test_a_cache_stays_within_its_size_and_drops_what_was_used_longest_ago(tmp_path):
    cache = DiskCache(tmp_path / "cache", 350_000)
    for number in range(30):
        cache.put(str(number), bytes([number]) * 100_000)
        assert cache.get("0") == bytes(100_000)
    cache.put("too large", bytes(400_000))
    assert [key for key in (*map(str, range(30)), "too large") if cache.get(key)] == ["0", "28", "29"]
    assert (tmp_path / "cache").stat().st_size < 400_000


@pytest.mark.parametrize("offset", [0, -2000], ids=["its header", "a value"])
def test_a_damaged_cache_is_a_miss_and_works_again(tmp_path, offset):
    cache = DiskCache(file := tmp_path / "cache", 1 << 20)
    cache.put("key", b"v" * 50_000)
    content = bytearray(file.read_bytes())
    content[offset : offset + 20] = bytes(20)
    file.write_bytes(content)
    assert cache.get("key") is None
    cache.put("key", b"new")
    assert cache.get("key") == b"new"


def fill_forever(file):
    while True:
        DiskCache(file, 8 << 20).put("key", os.urandom(1) * (3 << 20))


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_write_leaves_a_whole_entry_and_no_lock(tmp_path):
    cache = DiskCache(file := tmp_path / "cache", 8 << 20)
    cache.put("key", bytes(3 << 20))
    writer = multiprocessing.get_context("fork").Process(target=fill_forever, args=[file])
    writer.start()
    while not file.with_name("cache-journal").exists():
        assert writer.is_alive()
    os.kill(writer.pid, signal.SIGKILL)
    writer.join()
    value = cache.get("key")
    assert value == value[:1] * (3 << 20)
