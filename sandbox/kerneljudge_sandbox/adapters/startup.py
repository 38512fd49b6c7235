"""The list of the private names that the adapters need, and the check that the libraries have them.

Without the check, a missing name would raise inside a candidate and look like the submission's error. The
names are text, so that this module can be imported whatever is missing.
"""

import importlib
import pkgutil

from kerneljudge_sandbox.adapters.patching import replaced

# Each maps a module to attributes of it. `torch._dynamo` is left out, because importing it takes seconds.
_TORCH = {
    "torch": (
        "Tensor._version Tensor._is_zerotensor nn.Module._apply ops.aten.relu._op ops.aten.relu.default._op"
    ),
    "torch._C": (
        "_demangle _dispatch_get_all_op_names _nn._parse_to _set_deterministic_algorithms _storage_Use_Count "
        "_dynamo.eval_frame.set_code_exec_strategy _dynamo.eval_frame._FrameExecStrategy"
    ),
    "torch._ops": "OpOverload.redispatch OpOverloadPacket OperatorBase",
    "torch.autograd.graph": "_engine_run_backward",
    "torch.cuda": "_exchange_device _lazy_init _maybe_exchange_device",
    "torch.cuda._utils": "_nvrtc_compile",
    "torch.utils._device": "CURRENT_DEVICE _device_constructors",
    "torch.utils._python_dispatch": (
        "TorchDispatchMode._should_skip_dynamo TorchDispatchMode.ignore_compile_internals"
    ),
    "torch.utils._pytree": "tree_leaves",
    "torch.utils.cpp_extension": "CUDA_HOME _import_module_from_library _run_ninja_build",
}
_TORCH_ON_A_GPU = {"torch._C": "_cuda_customAllocator"}
_TRITON = {
    "triton.backends.compiler": "GPUTarget",
    "triton.backends.nvidia.driver": "CudaLauncher",
    "triton.compiler": "ASTSource compile",
    "triton.compiler.compiler": "CompiledKernel._init_handles",
    "triton.compiler.errors": "CompilationError CompileTimeAssertionFailure",
    "triton.knobs": "cache.dir",
    "triton.language.core": "is_builtin",
    "triton.language.extra.cuda.libdevice": "tanh",
    "triton.language.extra.libdevice": "tanh",
    "triton.language.semantic": "TritonSemantic",
    "triton.runtime.autotuner": "Autotuner._bench Autotuner.check_disk_cache Autotuner.do_bench",
    "triton.runtime.cache": "triton_key",
    "triton.runtime.driver": "_create_driver driver.set_active",
    "triton.runtime.errors": "InterpreterError OutOfResources PTXASError",
    "triton.runtime.jit": "JITFunction KernelInterface.__getitem__ mangle_type",
    "triton.runtime.interpreter": (
        "GridExecutor ReduceScanOpInterface.apply TensorHandle _LangPatchScope.set_attr _get_np_dtype "
        "_patch_attr _patch_builtin _patch_lang_tensor interpreter_builder.options.sanitize_overflow "
        "InterpreterBuilder.binary_op InterpreterBuilder.unary_op InterpreterBuilder.ternary_op "
        "InterpreterBuilder.cast_impl InterpreterBuilder.create_atomic_rmw InterpreterBuilder.create_dot "
        "InterpreterBuilder.create_erf InterpreterBuilder.create_extern_elementwise "
        "InterpreterBuilder.create_fma InterpreterBuilder.create_fp_to_fp InterpreterBuilder.create_rsqrt "
        "InterpreterBuilder.get_fp32 InterpreterBuilder.set_grid_dim"
    ),
}


class UnsupportedHost(Exception):
    """The host lacks something that the fork server needs, such as a private name in torch or Triton."""


def import_and_check_libraries(*, has_gpu: bool) -> None:
    """Import torch and Triton, and raise `UnsupportedHost` if either lacks a name.

    It neither starts CUDA nor runs a tensor operation. In the fork server, call it before anything else
    imports `torch.utils.cpp_extension`.
    """
    import torch

    # torch's extension builder asks this as it is imported, and the real answer would start CUDA.
    with replaced(torch.cuda, "is_available", lambda: True):
        importlib.import_module("torch.utils.cpp_extension")
    _require("torch", torch.__version__, _TORCH)
    if has_gpu:
        _require("torch", torch.__version__, _TORCH_ON_A_GPU)

    import triton

    _require("Triton", triton.__version__, _TRITON)


def _require(library: str, version: str, names_by_module: dict[str, str]) -> None:
    names = (f"{module}:{name}" for module, names in names_by_module.items() for name in names.split())
    if missing := [name.replace(":", ".") for name in names if not _exists(name)]:
        raise UnsupportedHost(
            f"kerneljudge does not support {library} {version}, which lacks {', '.join(missing)}. "
            "No submission is at fault. Install torch 2.11 to 2.13 and Triton 3.6 to 3.9."
        )


def _exists(name: str) -> bool:
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True
