"""CUPTI's callbacks, called by a stand-in for the driver, also on a thread that cannot get the GIL."""

import ctypes
import subprocess

import pytest

from kerneljudge_sandbox.adapters.startup import UnsupportedHost
from kerneljudge_sandbox.candidate.profiling.callbacks import (
    EventKind,
    load_callbacks,
    set_pointer,
    take_events,
)

DRIVER = "void call_back(void (*handler)(void *), void *description) { handler(description); }"
EXTENSION = """
#define _GNU_SOURCE
#include <pthread.h>
#include <time.h>
void call_back(void (*handler)(void *), void *description);
static void (*handler)(void *);
static void *call_driver(void *description) { call_back(handler, description); return 0; }
int here(void (*given)(void *), void *description) { call_back(given, description); return 0; }
int on_a_thread(void (*given)(void *), void *description) {
    pthread_t thread;
    handler = given;
    pthread_create(&thread, 0, call_driver, description);
    return pthread_timedjoin_np(thread, 0, &(struct timespec){time(0) + 20});
}
"""


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    """A library whose functions hold the GIL, as an extension's do."""
    folder = tmp_path_factory.mktemp("libraries")
    driver, extension = folder / "libcuda.so.stand_in", folder / "extension.so"
    for source, arguments in ((DRIVER, ["-o", driver]), (EXTENSION, [driver, "-o", extension])):
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-xnone", *arguments]
        subprocess.run(command, input=source, text=True, check=True)
    return ctypes.PyDLL(str(extension))


def words(*values):
    """A structure of pointers and sizes. Bytes and other structures are pointed to."""
    structure = (ctypes.c_void_p * len(values))(*(ctypes.cast(v, ctypes.c_void_p).value for v in values))
    structure.kept_alive = values
    return structure


def api_call(arguments, symbol=None):
    return words(0, None, arguments, None, symbol)


def queued():
    return [(event.kind, event.text, event.data()) for event in take_events()]


def test_a_thread_that_cannot_get_the_gil_queues_its_cubin_and_its_lookup(extension):
    callbacks = load_callbacks()
    assert extension.on_a_thread(callbacks.on_module_load, words(None, None, words(1, 4, b"\x7fELF"))) == 0
    assert extension.on_a_thread(callbacks.on_lookup, api_call(words(None, None, b"relu"))) == 0
    assert queued() == [
        (EventKind.CUBIN, None, b"\x7fELF"),
        (EventKind.LOOKUP, extension._name.encode(), b"relu"),
    ]
    assert queued() == []


def test_a_lookup_on_pythons_thread_is_passed_on_at_once_with_its_caller(extension):
    seen = []
    callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)(lambda *lookup: seen.append(lookup))
    set_pointer("on_lookup_in_python", callback)
    extension.here(load_callbacks().on_lookup, api_call(words(None, None, b"relu")))
    assert (seen, queued()) == ([(b"relu", extension._name.encode())], [])


@pytest.mark.parametrize(
    ("where", "symbol", "is_skipped"),
    [
        ("on_a_thread", b"own", True),
        ("on_a_thread", b"library", False),
        ("here", b"own", True),
        ("here", b"new_own", True),
        ("here", b"library", False),
    ],
)
def test_only_an_own_kernel_is_replaced_on_any_thread(extension, where, symbol, is_skipped):
    own_symbols = words(b"other_own", b"own", None)
    is_own = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p)(lambda symbol: symbol == b"new_own")
    set_pointer("own_symbols", own_symbols)
    set_pointer("is_own_in_python", is_own)
    set_pointer("delay_kernel", ctypes.c_void_p(2))
    launch = words(1, 0, 0, 0, 0, 7, None, None)  # The function, the sizes, the stream and the parameters.
    assert getattr(extension, where)(load_callbacks().on_launch, api_call(launch, symbol)) == 0
    assert (launch[0], launch[5]) == (2 if is_skipped else 1, 7)


def test_a_host_without_gcc_is_told_so(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UnsupportedHost, match="needs gcc"):
        load_callbacks.__wrapped__()
