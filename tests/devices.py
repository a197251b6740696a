"""The `meta` device stands in for a GPU, with this to make it as strict."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class OneDevice(TorchDispatchMode):
    """Fails an operation whose tensors, other than scalars, are on two devices."""

    operations = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        devices = {x.device for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) and x.dim()}
        assert len(devices) <= 1, operation
        self.operations += 1
        return operation(*args, **kwargs or {})
