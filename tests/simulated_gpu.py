"""A stand-in for a CUDA GPU. It computes on the CPU, and so checks no kernel.

It marks the storages that were sent to "cuda", raises where CUDA would refuse to mix them with
others, and notes each operation that would make the host wait for the device.
"""

import contextlib
import traceback
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "__format__", "equal"}
READS |= {"nonzero", "unique", "masked_select", "bincount", "allclose", "__contains__"}
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as"}


def on_gpu(value):
    is_dense = isinstance(value, Tensor) and not value.is_sparse  # a sparse one has no storage
    return is_dense and hasattr(value.untyped_storage(), "on_gpu")


def marked(result):
    for value in tree_leaves(result):
        if isinstance(value, Tensor):
            value.untyped_storage().on_gpu = True
    return result


def is_cuda(device):
    return isinstance(device, int) or (device is not None and torch.device(device).type == "cuda")


class SimulatedGPU(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits, self.operations, self.pinned = [], 0, 0

    def wait(self, name):
        frame = next(f for f in traceback.extract_stack(limit=6)[::-1] if f.filename != __file__)
        self.waits.append(f"{name} at {frame.filename}:{frame.lineno}")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self.attribute(function, args[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.move(name, *args, **kwargs)
        if name == "pin_memory":
            assert not on_gpu(args[0]), "only tensors on the CPU can be pinned"
            self.pinned += 1
            return args[0]
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)

        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        there = any(map(on_gpu, tensors))
        if there:
            self.check(name, args, kwargs, tensors)
        if kwargs.get("device") is not None:
            there, kwargs["device"] = is_cuda(kwargs["device"]), CPU
        if there and name in ("tensor", "as_tensor", "new_tensor") and not on_gpu(args[-1]):
            self.wait(name)
        result = function(*args, **kwargs)
        self.operations += there
        if not there or name in MAY_MIX:
            return result
        # A result that shares its memory with a tensor on the host must not take that along.
        return marked(result.clone() if name == "as_tensor" and not on_gpu(args[0]) else result)

    def attribute(self, getter, tensor):
        name = getter.__self__.__name__
        if not on_gpu(tensor):
            return getter(tensor)
        facts = {"device": GPU, "is_cuda": True, "is_cpu": False}
        return facts[name] if name in facts else marked(getter(tensor))  # such as its gradient

    def move(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cpu", "cuda"):
            args = (name,)
        elif args and isinstance(args[0], Tensor):
            args = (GPU if on_gpu(args[0]) else CPU, args[0].dtype)
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        there = on_gpu(tensor) if device is None else is_cuda(device)
        if (crosses := there != on_gpu(tensor)) and not (there and non_blocking):
            self.wait(f"a copy to {device}")
        result = tensor.to(dtype or tensor.dtype, copy=copy or crosses)
        return marked(result) if there else result

    def check(self, name, args, kwargs, tensors):
        host = [tensor for tensor in tensors if not on_gpu(tensor)]
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else args[1:2]
            indices = [index for index in indices if isinstance(index, list | Tensor)]
            if not indices:
                name = "copy_"
            elif on_gpu(args[0]):
                fills = len(args) > 2 and not isinstance(args[2], Tensor)  # as masked_fill_
                if any(not on_gpu(i) or (i.dtype == torch.bool and not fills) for i in indices):
                    self.wait("an index")
                host = [value for value in args[2:] if any(value is tensor for tensor in host)]
        if name in READS or name == "numpy" or (name == "copy_" and host):
            self.wait(name)
        # A single number may come from the host, but can't be stacked or written to.
        strict = name in ("stack", "cat") or (name[-1] == "_" != name[-2] and not on_gpu(args[0]))
        if name.startswith("_foreach") or name.startswith("_fused"):
            strict = False
        if name not in MAY_MIX and any(strict or tensor.ndim for tensor in host):
            raise RuntimeError(f"{name} expected all tensors on one device, but found cuda and cpu")


@contextlib.contextmanager
def simulated_gpu():
    group = torch._C._group_tensors_by_device_and_dtype

    def grouped(lists, *options):
        return {
            (GPU if on_gpu(own[0][0][0]) else device, dtype): own
            for (device, dtype), own in group(lists, *options).items()
        }

    cuda = {"is_available": True, "device_count": 1, "current_device": 0, "is_bf16_supported": True}
    cuda |= {"get_device_name": "simulated", "is_current_stream_capturing": False}
    cuda |= dict.fromkeys(["set_device", "manual_seed", "manual_seed_all", "_lazy_init"])
    with contextlib.ExitStack() as stack:
        for name, value in cuda.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, return_value=value))
        stream = mock.Mock(is_capturing=lambda: False)
        for name, value in {"is_available": True, "current_stream": stream}.items():
            stack.enter_context(mock.patch.object(torch.accelerator, name, return_value=value))
        stack.enter_context(mock.patch("torch._C._group_tensors_by_device_and_dtype", grouped))
        yield stack.enter_context(SimulatedGPU())
