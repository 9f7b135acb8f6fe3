"""The layer costs torch alone, and OpenMMLab is patched when it comes."""

import sys

import pytest
from helpers import ROOT, run
from PIL import Image

LIGHT = """
import sys, mmdicattn
assert not {'numpy', 'torch'} & set(sys.modules)
import torch
of_torch = set(sys.modules)
from mmdicattn import DicAttn, DicAttn2d, MMCVDicAttn, SelfAttention
heavy = 'mmengine mmcv cv2 matplotlib transformers'.split()
layer, x = DicAttn(8, local=True), torch.randn(2, 9, 8)
layer(x, (3, 3))
with torch.no_grad():
    layer.eval()(x, (3, 3))
# The compiler and its algebra are slow to import, too.
assert not {*heavy, 'torch._dynamo', 'sympy'} & (sys.modules.keys() - of_torch)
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


PREDICTS = """
import sys, mmdicattn.cli
mmdicattn.cli.main(['predict', *sys.argv[1:]])
unused = {'mmdet', 'timm', 'transformers'} & sys.modules.keys()
assert not unused, unused
"""
KEEPS_OPTIONAL_CLASSES = """
import sys, mmdicattn.cli
from mmdicattn.runtime.host_imports import import_host, single_model
{}
from mmseg.models.backbones import timm_backbone
from mmseg.models.decode_heads import mask2former_head
assert timm_backbone.timm
assert 'mmdet' in mask2former_head.MMDET_Mask2FormerHead.__module__
"""


@pytest.fixture
def words(tmp_path):
    """A command's input and output."""
    Image.new('RGB', (40, 32)).save(image := tmp_path / 'a.png')
    return image, '--out-dir', tmp_path / 'out'


@pytest.mark.parametrize('task', ['seg', 'cls'])
def test_predict_skips_the_libraries_that_it_does_not_use(
    project, words, task
):
    run(sys.executable, '-c', PREDICTS, f'{task}.pth', *words)
    assert any(words[-1].iterdir())


@pytest.mark.parametrize(
    'line',
    [
        "mmdicattn.load('seg.pth')",
        # It may go on to load a baseline.
        "mmdicattn.cli.main(['inspect', 'seg.pth', *sys.argv[1:]])",
        "with single_model(): import_host(dict(default_scope='mmseg', "
        'model=dict('
        "backbone=dict(type='TIMMBackbone'), "
        "decode_head=dict(type='Mask2FormerHead'))))",
    ],
)
def test_programs_and_models_that_need_them_keep_them(project, words, line):
    pytest.importorskip('mmdet')
    run(sys.executable, '-c', KEEPS_OPTIONAL_CLASSES.format(line), *words)
