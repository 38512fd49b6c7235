"""Launches kernels on the mock driver, and prints what the driver received and what was raised, as JSON.

With the argument `shared` it uses the shared launcher, and otherwise Triton's own launchers.
"""

import ctypes
import json
import sys
from types import SimpleNamespace

from triton.backends.nvidia import driver

from kerneljudge_sandbox.adapters.triton_internals.launcher import MAX_ARGUMENTS, share_one_launcher


def tensor(address):
    return SimpleNamespace(data_ptr=lambda: address)


def launch(launcher, sizes, values, grid=(3, 2, 1), function=9, options=(0, 0), metadata=(4, 1, 512)):
    count, hooks, error = ctypes.c_int.in_dll(mock, "recorded_bytes"), [], None
    count.value = 0
    (ctypes.c_int * 256).in_dll(mock, "sizes")[: len(sizes) + 3] = [*sizes, 8, 8, 0]
    launching = (
        *grid,
        7,
        function,
        *options,
        tensor(4096),
        None,
        metadata,
        "hook",
        hooks.append,
        hooks.append,
    )
    try:
        launcher(*launching, *values)
    except (TypeError, ValueError, OverflowError, RuntimeError) as raised:
        error = repr(raised)
    received = bytes((ctypes.c_ubyte * count.value).in_dll(mock, "recorded")).hex()
    return {"received": received, "hooks": hooks, "error": error}


def launcher_for(*types, descriptors=None):
    source = driver.make_launcher({}, dict(enumerate(types)), descriptors)
    arguments = (driver.library_dirs(), driver.include_dirs, driver.libraries)
    return driver.compile_module_from_src(source, "__triton_launcher", *arguments).launch


def launches():
    integers = launcher_for("i1", "i8", "i16", "i32", "i64", "u1", "u8", "u16", "u32", "u64")
    yield launch(
        integers, [1, 1, 2, 4, 8] * 2, [True, 100, -3, -4, -(2**40), False, 255, 6, 2**32 - 1, 2**63]
    )
    yield launch(integers, [1, 1, 2, 4, 8] * 2, [0, 0, 0, 2**31, 0, 0, 0, 0, 0, 0])

    mixed = launcher_for("*fp32", "constexpr", ("fp16", ("*i8", "constexpr"), "bf16"), "fp32", "fp64", "*i1")
    sizes, values = [8, 2, 8, 2, 4, 8, 8], [tensor(1024), "any", (1.5, (2048, 1), -0.1), 0.1, 0.1, None]
    yield launch(mixed, sizes, values)
    yield launch(mixed, sizes, values, options=(1, 1), metadata=(8, 2, 0))
    yield launch(mixed, sizes, values, grid=(0, 1, 1))
    yield launch(mixed, sizes, values, function=0)
    yield launch(mixed, sizes, values[:-1])
    yield launch(mixed, sizes, [*values[:-1], tensor(1)])
    yield launch(mixed, sizes, ["no tensor", *values[1:-1], tensor(1)])
    yield launch(mixed, sizes, [*values[:2], (1e9, (0, 1), 0), *values[3:]], grid=(0, 1, 1))

    described = launcher_for("i32", "tensordesc<fp16[16]>", descriptors=[{"swizzle": 0}])
    tensor_map = utilities.fill_tma_descriptor(1024, 0, 2, 6, [16], [77], [1], 0)
    yield launch(described, [4, 128, 4, 8], [5, tensor_map, 77, 1])
    yield launch(described, [4, 128, 4, 8], [5, None, 77, 1])

    yield launch(launcher_for(), [], [])
    for count in (MAX_ARGUMENTS, MAX_ARGUMENTS + 1):
        yield launch(launcher_for(*["i32"] * count), [4] * count, range(count))


if __name__ == "__main__":
    mock, utilities, programs = ctypes.CDLL("libcuda.so.1"), driver.CudaUtils(), []
    if sys.argv[1] == "shared":
        share_one_launcher()
    ctypes.c_int.in_dll(mock, "ready").value = 1
    sys.addaudithook(lambda event, arguments: event == "subprocess.Popen" and programs.append(arguments[0]))
    print(json.dumps({"launches": list(launches()), "compilations": len(programs)}))
