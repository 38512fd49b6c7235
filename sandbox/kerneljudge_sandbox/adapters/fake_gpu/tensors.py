"""Fake tensors: meta tensors that report the CPU or the GPU as their device.

Unlike torch's `FakeTensor` they are of the class `torch.Tensor`, so Python's messages about them are the
usual ones. They need neither `torch._dynamo` nor a CUDA build of torch.
"""

import importlib
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from kerneljudge_sandbox.adapters.fake_gpu.doubt import Doubt
from kerneljudge_sandbox.adapters.fake_gpu.operators import QUERIES, TorchCall, tensors_in

GPU = torch.device("cuda", 0)
_CPU = torch.device("cpu")
_ALIGNED_ADDRESS = 1 << 40
_DEVICE_QUERIES: dict[str, Callable[[torch.device], object]] = {
    "device": lambda device: device,
    "is_cuda": lambda device: device == GPU,
    "is_cpu": lambda device: device == _CPU,
    "is_meta": lambda _: False,
    "get_device": lambda device: 0 if device == GPU else -1,
}
_ACROSS_DEVICES = ("to", "copy_", "data")


def preload_meta_kernels() -> None:
    """Import what torch's meta kernels would import at their first call, which includes SymPy."""
    importlib.import_module("torch.fx.experimental.symbolic_shapes")
    _device._device_constructors()


class FakeTensors(TorchFunctionMode):
    """A context in which every new tensor is fake."""

    def __init__(self, doubt: Doubt) -> None:
        self._doubt = doubt
        self._devices: weakref.WeakKeyDictionary[torch.UntypedStorage, torch.device]
        self._devices = weakref.WeakKeyDictionary()
        self.allocated_bytes = 0
        """The size of all tensors so far, including those that have been freed."""
        self.called_layers: set[str] = set()
        """The signatures of the layers that have been called, and of the calls that are valid if they are."""
        self.valid_layers: set[str] = set()
        """The signatures of layers that are known to run on a GPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> object:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            name = getattr(func.__self__, "__name__", "")
        if isinstance(func, torch._ops.OpOverloadPacket | torch._ops.OperatorBase):
            self._doubt.stop("an operator that may be an extension's")
        if name == "data_ptr" and sys._getframe(1).f_code.co_name != "dynamic_func":
            self._doubt.add("an address")  # Triton's binder of arguments only asks for the alignment.
        tracer = sys.gettrace()
        sys.settrace(None)  # It would slow the meta kernels, which are written in Python.
        try:
            return self._run(func, TorchCall(name, tuple(args), kwargs or {}))
        except Exception:
            self._doubt.add(f"an error in {name}")
            raise
        finally:
            sys.settrace(tracer)

    def _run(self, func: Any, call: TorchCall) -> object:
        devices = [self._device_of(tensor) for tensor in call.tensors]
        if devices and call.name in _DEVICE_QUERIES:
            return _DEVICE_QUERIES[call.name](devices[0])
        if call.name == "data_ptr":
            return _ALIGNED_ADDRESS + call.args[0].storage_offset() * call.args[0].element_size()
        if call.name in QUERIES:
            return func(*call.args, **call.kwargs)
        if len(set(devices)) > 1 and call.name not in _ACROSS_DEVICES:
            self._doubt.add("tensors on two devices")
        if torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
            self._doubt.add("autocast")
        if call.name in ("to", "cuda", "cpu"):
            device, returned = self._move(call, devices[0])
        else:
            device, returned = self._compute(func, call, devices)
        outputs = tensors_in(returned)
        for output in outputs:
            if output.is_meta and (storage := output.untyped_storage()) not in self._devices:
                self._devices[storage] = device
                self.allocated_bytes += storage.nbytes()
        if not call.is_faithful(outputs, self.valid_layers):
            self._doubt.add(f"a call of {call.name}")
        self.called_layers.update(call.layer_signatures())
        return returned

    def _compute(
        self, func: Any, call: TorchCall, devices: list[torch.device]
    ) -> tuple[torch.device, object]:
        """Make the call on meta tensors. Returns the device of its results, and what it returned."""
        asked = call.kwargs.get("device")
        if asked is None and not devices and func in _device._device_constructors():
            asked = _device.CURRENT_DEVICE or _CPU
        if asked is None:
            return GPU if GPU in devices else _CPU, func(*call.args, **call.kwargs)
        if call.name == "tensor":  # For the meta device, torch does not look at all of the data.
            func(*call.args, **call.kwargs | {"device": _CPU})
        return self._resolve(asked), func(*call.args, **call.kwargs | {"device": "meta"})

    def _move(self, call: TorchCall, source: torch.device) -> tuple[torch.device, object]:
        """Carry out `to`, `cuda` or `cpu`. Returns the new device and the tensor."""
        (tensor, *args), options = call.args, dict(call.kwargs)
        if call.name != "to":
            target = self._resolve((args[0] if args else options.pop("device", None)) or call.name)
            options.pop("device", None)
        else:
            is_copied = options.pop("copy", False)
            asked, dtype, _, _ = torch._C._nn._parse_to(*args, **options)
            like = tensors_in(args)
            target = self._device_of(like[0]) if like else self._resolve(asked or source)
            options = {"dtype": dtype, "copy": is_copied, "memory_format": options.get("memory_format")}
        options["copy"] = options.get("copy") or target != source
        return target, tensor.to(device="meta", **options)

    def _resolve(self, asked: str | int | torch.device) -> torch.device:
        device = torch.device("cuda", asked) if isinstance(asked, int) else torch.device(asked)
        if device.type not in ("cpu", "cuda") or device.index:
            self._doubt.stop("another device")
        return GPU if device.type == "cuda" else _CPU

    def _device_of(self, tensor: torch.Tensor) -> torch.device:
        if (device := self._devices.get(tensor.untyped_storage())) is None:
            self._doubt.add("a tensor that was made unseen")
            return GPU if tensor.is_meta else _CPU
        return device
