"""A stand-in for two NVIDIA GPUs, so that the CUDA path runs on any machine.

The arithmetic is the CPU's. Each tensor's storage remembers the GPU that it is said to lie on, and
CUDA's rules hold: no operation mixes devices, and NumPy sees only what is on the host. Kernels,
their rounding, NCCL and timing are not imitated.
"""

import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

TAKE_ANY_DEVICES = {"copy_", "expand_as", "view_as", "__set__", "_has_compatible_shallow_copy_type"}


@dataclass
class Machine:
    """What the stand-in says about itself, and what it has seen."""

    current: int = 0
    free_bytes: int = 2**33
    used: set = field(default_factory=set)
    """The GPUs on which something was computed."""
    uploads: list = field(default_factory=list)
    """The shape of each tensor that was copied to a GPU, and whether that copy did not block."""


def gpu_of(tensor):
    return getattr(tensor.untyped_storage(), "gpu", None)


def put_on(gpu, result):
    for leaf in tree_leaves(result):
        if isinstance(leaf, Tensor) and gpu is not None:
            leaf.untyped_storage().gpu = gpu
    return result


class CudaRules(TorchFunctionMode):
    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("to", "cuda", "cpu", "type_as"):
            return self._move(name, *args, **kwargs)
        if kwargs.get("device") is not None and name != "_parse_to":
            gpu = self._number(torch.device(kwargs["device"]))
            if gpu is None:
                return func(*args, **kwargs)
            return put_on(gpu, func(*args, **kwargs | {"device": "cpu"}).clone())
        if name in TAKE_ANY_DEVICES:
            return func(*args, **kwargs)
        gpu = self._shared_gpu(name, args, kwargs)
        return put_on(gpu, func(*args, **kwargs))

    def _number(self, device):
        if device.type != "cuda":
            return None
        return self.machine.current if device.index is None else device.index

    def _attribute(self, getter, tensor):
        value = getter(tensor)
        gpu = gpu_of(tensor)
        if gpu is None:
            return value
        answers = {"device": torch.device("cuda", gpu), "is_cuda": True, "is_cpu": False}
        return answers.get(getattr(getter.__self__, "__name__", ""), put_on(gpu, value))

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        dtype = tensor.dtype
        is_async = kwargs.get("non_blocking", False)
        if args and isinstance(args[0], Tensor):
            gpu = gpu_of(args[0])
            dtype = args[0].dtype
        elif name == "to":
            device, wanted, is_async, _ = torch._C._nn._parse_to(*args, **kwargs)
            gpu = gpu_of(tensor) if device is None else self._number(device)
            dtype = wanted or dtype
        else:
            gpu = self._number(torch.device(name))
        has_moved = gpu != gpu_of(tensor)
        if has_moved and gpu is not None:
            self.machine.uploads.append((tuple(tensor.shape), is_async))
        layout = kwargs.get("memory_format", torch.preserve_format)
        return put_on(gpu, tensor.to(dtype, copy=copy or has_moved, memory_format=layout))

    def _shared_gpu(self, name, args, kwargs):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if name in ("__getitem__", "__setitem__") and gpu_of(args[0]) is not None:
            # A GPU's tensor takes indices from the host.
            tensors = [args[0], *(value for value in args[2:] if isinstance(value, Tensor))]
        # A single number on the host goes with any device.
        places = {gpu_of(each) for each in tensors if each.dim() or gpu_of(each) is not None}
        if len(places) > 1:
            raise RuntimeError(f"{name}: Expected all tensors to be on one device, not {places}")
        gpu = next(iter(places), None)
        if gpu is not None:
            if name in ("numpy", "__array__"):
                raise TypeError(f"can't convert cuda:{gpu} device type tensor to numpy")
            if kwargs.get("generator") is not None:
                raise RuntimeError(f"{name}: Expected a 'cuda' device type for generator")
            self.machine.used.add(gpu)
        return gpu


@contextmanager
def pretend_gpus():
    machine = Machine()

    def set_device(device):
        machine.current = device if isinstance(device, int) else torch.device(device).index

    def constant(value):
        return lambda *args, **kwargs: value

    replies = {
        "is_available": constant(True),
        "device_count": constant(2),
        "current_device": lambda: machine.current,
        "set_device": set_device,
        "mem_get_info": lambda device=None: (machine.free_bytes, 2**34),
        "get_device_name": constant("A stand-in"),
        "get_device_capability": constant((7, 5)),
        "get_arch_list": constant(["sm_75"]),
        "is_bf16_supported": constant(False),
        "is_current_stream_capturing": constant(False),
        "get_rng_state_all": constant([]),
        "max_memory_allocated": constant(0),
    }
    idle = ["set_rng_state_all", "empty_cache", "synchronize", "reset_peak_memory_stats"]
    replies |= dict.fromkeys(idle, constant(None))
    run_thread = threading.Thread.run
    start_autocast = torch.autocast.__init__

    def run_under_rules(thread):
        with CudaRules(machine):  # Such a mode belongs to one thread.
            run_thread(thread)

    def autocast_on_cpu(context, device_type, *args, **kwargs):
        start_autocast(context, "cpu", *args, **kwargs)

    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **replies))
        workspaces = patch.object(
            torch._C, "_cuda_clearCublasWorkspaces", constant(None), create=True
        )
        stack.enter_context(workspaces)
        stack.enter_context(patch.object(threading.Thread, "run", run_under_rules))
        stack.enter_context(patch.object(torch.autocast, "__init__", autocast_on_cpu))
        stack.enter_context(CudaRules(machine))
        yield machine
