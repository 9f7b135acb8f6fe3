"""Compile the kernels for a GPU that need not be there.

As a script, this prints each kernel's registers and shared memory:
``python tests/ops/test_triton_compile.py ARCH DTYPE K [K ...]``.
"""

import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from mmdicattn.ops.dic_attn import Coder

pytest.importorskip('triton', minversion='3.6')

import triton
from triton.backends.compiler import GPUTarget

from mmdicattn.ops.triton import attend

HOPPER_SHARED_BYTES = 227 * 1024


def compile_launches(arch):
    """Make each launch compile, as it would for its arguments, not run."""
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget('cuda', arch, 32),
        )
    )
    kernels = {}

    def with_grid(function, grid):
        def build(*args, **settings):
            kernel = function.run(*args, grid=grid, warmup=True, **settings)
            kernels[kernel] = settings.get('EPILOGUE', function).__name__

        return build

    triton.JITFunction.__getitem__ = with_grid
    return kernels


def resources(kernel):
    path = next(p for p in kernel.metadata_group.values() if 'cubin' in p)
    tool = triton.knobs.nvidia.cuobjdump.path
    usage = subprocess.check_output([tool, '-res-usage', path], text=True)
    registers, stack = re.search(r'REG:(\d+) STACK:(\d+)', usage).groups()
    product = re.search(r'wgmma|mma\.sync', kernel.asm['ptx'])
    unit = product[0] if product else '-'
    return registers, stack, kernel.metadata.shared, unit


def report(arch, dtype, *widths):
    kernels = compile_launches(int(arch))
    if dtype == 'tf32':
        torch.backends.cuda.matmul.fp32_precision = 'tf32'
        dtype = 'float32'
    dtype = getattr(torch, dtype)
    print('K kernel registers spilled shared product')
    for K in map(int, widths):
        x = torch.zeros(1, 128, K, dtype=dtype, requires_grad=True)
        matrix = torch.zeros(K, K, dtype=dtype)
        values = torch.zeros(K, K, requires_grad=True)
        coder = Coder(matrix, matrix)
        attend(x, coder, matrix.T, values.T, None, 0.6, 4).sum().backward()
        for kernel, name in kernels.items():
            print(K, name, *resources(kernel), flush=True)
        kernels.clear()


def test_forward_and_backward_compile_for_hopper():
    # In a process of its own, as this one's kernels are interpreted.
    command = sys.executable, __file__, '90', 'bfloat16', '192'
    table = subprocess.check_output(command, text=True)
    rows = [line.split() for line in table.splitlines()[1:]]
    assert {'_encode_on_chip', 'write', 'step_gradient'} <= {
        row[1] for row in rows
    }
    for _, name, _, spilled, shared, product in rows:
        assert int(spilled) <= 256, name
        assert int(shared) <= HOPPER_SHARED_BYTES, name
        assert product == ('-' if name == '_softmax_gains' else 'wgmma'), name


if __name__ == '__main__':
    report(*sys.argv[1:])
