"""The layer costs torch alone, and OpenMMLab is patched when it comes."""

import sys

import pytest
from helpers import ROOT, run

LIGHT = """
import sys, mmdicattn
assert not {'numpy', 'torch'} & set(sys.modules)
import torch
from mmdicattn import DicAttn, DicAttn2d, MMCVDicAttn, SelfAttention
heavy = 'mmengine mmcv cv2 matplotlib transformers'.split()
layer, x = DicAttn(8, local=True), torch.randn(2, 9, 8)
layer(x, (3, 3))
with torch.no_grad():
    layer.eval()(x, (3, 3))
# The compiler and its algebra are slow to import, too.
assert not {*heavy, 'torch._dynamo', 'sympy'} & set(sys.modules)
DicAttn(64)(torch.randn(1, 4096, 64)).sum().backward()
assert not set(heavy) & set(sys.modules)
"""
RESOLVES = """
import mmseg.apis, mmseg.registry, mmpretrain.models, mmpretrain.registry
for library in mmengine, mmseg.registry, mmpretrain.registry:
    for name in 'DicAttn', 'DicAttnViT', 'Hamburger', 'FCNHead':
        assert library.MODELS.get(f'mmdicattn.{name}').__name__ == name
    assert library.HOOKS.get('mmdicattn.CodeErrorHook')
    assert library.RUNNERS.get('mmdicattn.Runner')
assert mmengine.runner.CheckpointLoader.load_checkpoint(sys.argv[1])['meta']
assert mmdicattn.layers.DicAttn is mmdicattn.DicAttn
"""
CHECKPOINT = ROOT / 'tests/checkpoint/stored/format2.pth'


def test_the_layer_imports_torch_alone():
    run(sys.executable, '-c', LIGHT)


@pytest.mark.parametrize(
    'imports',
    [
        'import mmdicattn, mmseg, mmengine',
        'import mmseg, mmpretrain, mmengine.runner, mmdicattn',
        'import mmdicattn.compat.bases, mmdicattn.compat.cpu_amp, mmengine',
    ],
)
def test_types_resolve_in_any_order_of_imports(imports):
    run(sys.executable, '-c', f'import sys; {imports}{RESOLVES}', CHECKPOINT)
