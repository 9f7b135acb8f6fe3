"""Whether torch is tracing or autocasting, which rules out some shortcuts.

Versions of torch differ in how to ask, and this module hides that.
"""

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from mmdicattn.validation import has_torch

is_compiling = (
    torch.compiler.is_compiling
    if has_torch('2.3')
    else torch._utils.is_compiling
)
# Unlike torch.compiler.disable, this decorator does not import the compiler.
never_compiled = torch._disable_dynamo
# Before 2.7, torch cannot tell exporting from compiling.
_is_exporting = getattr(torch.compiler, 'is_exporting', lambda: False)
_TRACES_TORCH_FUNC = has_torch('2.4')
_AUTOCAST_BY_NAME = has_torch('2.4')
_WITHOUT_AUTOCAST = ('meta',) if has_torch('2.5') else ('meta', 'mps')


def holds_statically(condition: bool) -> bool:
    """Return a condition on sizes, or False if the sizes may vary in a graph.

    Branching on it would tie an exported graph to the sizes that pass.
    """
    exporting = _is_exporting() or isinstance(condition, torch.SymBool)
    return not exporting and condition


def needs_plain_ops() -> bool:
    """Whether ``torch.func``, forward mode or ``torch.jit`` is tracing.

    They cannot follow recomputation or a hand-written gradient.
    """
    if is_compiling():
        return _is_exporting() or (_TRACES_TORCH_FUNC and _in_torch_func())
    return (
        _in_torch_func()
        or forward_ad._current_level >= 0
        or torch.jit.is_tracing()
    )


def _in_torch_func() -> bool:
    return torch._C._are_functorch_transforms_active()


def is_eager(x: Tensor) -> bool:
    """Whether operators on ``x`` just run, seen by no tracer."""
    return not is_compiling() and not needs_plain_ops() and type(x) is Tensor


def is_eager_cpu(x: Tensor) -> bool:
    """Whether ``x`` is eager and on the CPU, where reading values is free."""
    return x.is_cpu and is_eager(x)


def is_plain_inference(x: Tensor) -> bool:
    """Whether ``x`` is eager on the CPU, with no autograd or FLOP counter."""
    return (
        is_eager_cpu(x)
        and not torch.is_grad_enabled()
        and not torch._C._len_torch_dispatch_stack()
    )


def is_intercepted(module: nn.Module) -> bool:
    """Whether a hook or a wrapper runs before the module's own forward."""
    return bool(module._forward_pre_hooks) or 'forward' in module.__dict__


def compute_dtype(weight: Tensor) -> torch.dtype:
    """The dtype in which a product with ``weight`` would run here."""
    device = 'cpu' if weight.is_cpu else weight.device.type  # Far quicker.
    if weight.dtype == torch.float64 or device in _WITHOUT_AUTOCAST:
        return weight.dtype
    if _AUTOCAST_BY_NAME:
        if torch.is_autocast_enabled(device):
            return torch.get_autocast_dtype(device)
    elif device == 'cpu' and torch.is_autocast_cpu_enabled():
        return torch.get_autocast_cpu_dtype()
    elif device == 'cuda' and torch.is_autocast_enabled():
        return torch.get_autocast_gpu_dtype()
    return weight.dtype


def wide_dtype(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def widen(x: Tensor) -> Tensor:
    """Cast to float32 at least."""
    return x.to(wide_dtype(x))


def no_autocast(x: Tensor) -> torch.autocast:
    device = 'cpu' if x.device.type in _WITHOUT_AUTOCAST else x.device.type
    return torch.autocast(device, enabled=False)
