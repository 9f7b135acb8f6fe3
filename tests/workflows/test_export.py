"""Exported files are compared with PyTorch and the config's prediction."""

import pickletools
import re
import runpy
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import (
    CLASSIFIER,
    ROOT,
    SEGMENTER,
    cli,
    weights,
    write_ade20k,
    write_config,
)
from mmengine.logging import MessageHub
from mmengine.registry import MODELS, init_default_scope
from PIL import Image
from torch import nn

from mmdicattn import DicAttn, load
from mmdicattn.inference.onnx_backend import OnnxBackend, onnx_session
from mmdicattn.runtime.config import load_config
from mmdicattn.workflows.export import export

pytestmark = pytest.mark.skipif(
    torch.__version__ < '2.7', reason='its ONNX exporter is too old'
)

OLD_SCRIPT = ROOT / 'tests/release/5faef46/onnx_script.py'
NAMES = ['road', 'café "au lait"', '天空']
PALETTE = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]

# Shaped like a converted DINOv2, with the mask head and sliding windows.
CONVERTED = """
dic = dict(type='mmdicattn.DicAttn', steps=2)
model['backbone'].update(
    img_size=42,
    patch_size=14,
    num_layers=4,
    num_register_tokens=2,
    layer_scale_init_value=0.7,
    init_cfg=dict(type='Pretrained', checkpoint='/absent/source.pth'),
    attn_cfg=[
        dict(dic, local=True, num_atoms=24),
        dict(dic, coder='ridge'),
        dict(type='mmdicattn.SelfAttention', num_heads=2),
        dict(dic, coder='ridge', local=True),
    ],
)
model['decode_head'].update(num_classes=3)
model['data_preprocessor'].update(
    mean=[120, 110, 100], std=[50, 60, 70], test_cfg=dict(size_divisor=14)
)
model.update(test_cfg=dict(crop_size=(42, 56), stride=(30, 40)))
resize = dict(type='Resize', scale=(100, 64), keep_ratio=True)
test_dataloader = dict(dataset=dict(pipeline=[load[0], resize, *pack]))
"""

LINEAR = """
model = dict(
    data_preprocessor=dict(bgr_to_rgb=False, test_cfg=dict(size=(192, 208))),
    backbone=dict(embed_dims=8, num_layers=1, attn_cfg=dict(coder='ridge')),
    decode_head=dict(in_channels=8, channels=8, num_classes=3),
    test_cfg=dict(_delete_=True, mode='whole'),
)
"""

SWIN = """
swin = dict(type='SwinTransformer', depths=[1], strides=[4], out_indices=[0])
model = dict(backbone=dict(swin, _delete_=True))
"""

CONVOLVING = """
model['backbone'].update(num_layers=1, stem='conv')
model['head'].update(num_classes=3)
"""


class Branching(nn.Module):
    """A backbone with Dic-Attn that, like Swin, branches on the size."""

    def __init__(self, **_):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 8, 8)
        self.mixer = DicAttn(16, coder='ridge')

    def forward(self, images):
        x = self.stem(images)
        x = x + self.mixer(x.flatten(2).mT).mT.reshape(x.shape)
        return (x * 1.01 if images.shape[2] < 40 else x,)


def save_model(base, text):
    """Write cfg.py, and random.pth with weights that all matter."""
    cfg = load_config(str(write_config(Path('cfg.py'), base, text)))
    init_default_scope(cfg.default_scope)
    model = MODELS.build(cfg.model)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    meta = dict(dataset_meta=dict(classes=NAMES, palette=np.array(PALETTE)))
    torch.save(dict(state_dict=model.state_dict(), meta=meta), 'random.pth')


def pixels(*shape):
    rng = np.random.default_rng(shape)
    return rng.integers(256, size=(*shape, 3), dtype=np.uint8)


def run_docs_example(*sizes):
    """Run the page's snippet here, and compare the file with its weights."""
    page = (ROOT / 'docs/export.md').read_text()
    Image.fromarray(pixels(50, 70)).save('photo.jpg')
    scope = {}
    exec(re.search(r'```python\n(.*?)```', page, re.DOTALL)[1], scope)
    model, exported = load('random.pth', 'cfg.py'), load('model.onnx')
    assert np.mean(scope['labels'] == model('photo.jpg')) > 0.99
    old = runpy.run_path(OLD_SCRIPT)
    for size in sizes:
        rgb = pixels(*size)
        (logits,), (labels,) = scope['session'].run(None, {'rgb': rgb[None]})
        assert np.allclose(old['predict'](rgb), logits, atol=1e-6)
        # OpenCV resizes in fixed point, and is one level off here and there.
        assert np.mean(labels == model(rgb)) > 0.99
        if logits.ndim == 1:
            actual, expected = exported.scores(rgb), model.scores(rgb)
        else:
            bgr = rgb[..., ::-1].copy()
            actual, expected = (
                x.logits(bgr).full()[0] for x in (exported, model)
            )
            limit = 1e-4 if size == sizes[0] else 0.03 * expected.abs().max()
            np.testing.assert_allclose(logits, expected, rtol=0, atol=limit)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)
    return old


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope='module')
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp('exported')
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        save_model('segmenter_dicattn_ade20k.py', SEGMENTER + CONVERTED)
        cli('export', 'cfg.py', 'random.pth')
    return folder


@pytest.fixture
def converted(exported, monkeypatch):
    monkeypatch.chdir(exported)


@torch.no_grad()
def test_one_graph_serves_every_batch_and_size(converted):
    model = load('random.pth', 'cfg.py').backend.model
    network = OnnxBackend(Path('model.onnx'), coarse=False)
    mean, std = torch.tensor([[120, 110, 100], [50, 60, 70]])
    # 13 patches and 3 other tokens make N = C.
    edges = [(1, 1, 1), (1, 42, 42), *((2, 14, 14 * n) for n in (12, 13, 14))]
    drawn = np.random.default_rng(0).integers(1, [4, 150, 150], (12, 3))
    for B, H, W in edges + drawn.tolist():
        rgb = pixels(B, H, W)
        x = ((torch.tensor(rgb) - mean) / std).permute(0, 3, 1, 2)
        x = nn.functional.pad(x, (0, -W % 14, 0, -H % 14))
        expected = nn.functional.interpolate(
            model(x), x.shape[2:], mode='bilinear'
        )[..., :H, :W]
        np.testing.assert_allclose(
            network.run(rgb), expected, rtol=0, atol=1e-4
        )


def test_the_file_is_standard_folded_and_free_of_paths(converted):
    model = onnx.load('model.onnx')
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {''}
    stored = Path('model.onnx').read_bytes()
    for word in ('dictionary', 'log_scale', '/absent', str(ROOT), sys.prefix):
        assert word.encode() not in stored


def test_the_docs_reproduce_sliding_windows(converted):
    scope = run_docs_example((64, 100), (211, 130), (20, 90), (90, 20))
    assert scope['meta']['classes'] == NAMES
    assert scope['meta']['palette'] == PALETTE
    for wrong in (pixels(8, 9) / np.float32(255), pixels(8, 9).T):
        with pytest.raises(Exception, match='INVALID_ARGUMENT'):
            scope['run'](wrong)


@pytest.mark.skipif(torch.__version__ < '2.8', reason='it drops the padding')
def test_the_docs_reproduce_a_padded_bgr_linear_head(capsys):
    save_model('segmenter_dicattn_camvid.py', LINEAR)
    assert export('cfg.py', 'random.pth') == Path('model.onnx')
    printed = capsys.readouterr().out
    assert len(re.findall(r'\dx\d+x\d+ .*e-0', printed)) == 4
    run_docs_example((180, 240), (90, 120), (77, 70))


def test_a_quantised_file_still_predicts(converted, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic('model.onnx', tmp_path / 'small.onnx')
    small, rgb = load(tmp_path / 'small.onnx'), pixels(64, 100)
    assert small.classes == NAMES
    assert np.mean(small(rgb) == load('model.onnx')(rgb)) > 0.8


def test_a_provider_that_fails_to_load_is_an_error(converted):
    with pytest.raises(ValueError, match='could not load its CUDA provider'):
        onnx_session(Path('model.onnx'), 'cuda:0')


def test_a_model_tied_to_a_size_fails_the_check():
    save_model('vit_dicattn_cifar10.py', CLASSIFIER)
    cfg = load_config('cfg.py')
    cfg.model.backbone.type = Branching
    torch.save(MODELS.build(cfg.model).state_dict(), 'foreign.pth')
    Path('model.onnx').write_text('older')
    before = sorted(Path().iterdir())
    with pytest.raises(ValueError, match='differs from .* --size 32x32'):
        export(cfg, 'foreign.pth', overwrite=True)
    assert sorted(Path().iterdir()) == before
    assert Path('model.onnx').read_text() == 'older'


def test_the_stock_swin_is_told_to_fix_its_size():
    save_model('segmenter_dicattn_camvid.py', SWIN)
    with pytest.raises(SystemExit, match='plain numbers.* --size 128x128'):
        cli('export', 'cfg.py', 'random.pth')
    cli('export', 'cfg.py', 'random.pth', '--size', '32x48')
    (rgb,) = onnxruntime.InferenceSession('model.onnx').get_inputs()
    assert rgb.shape == [1, 32, 48, 3]


def test_the_docs_reproduce_a_classifier():
    save_model('vit_dicattn_cifar10.py', CLASSIFIER + CONVOLVING)
    cli('export', 'cfg.py', 'random.pth')
    run_docs_example((32, 32), (75, 50))
    cli('export', 'cfg.py', 'random.pth', '--size', 32, '--overwrite')
    old = runpy.run_path(OLD_SCRIPT)
    assert old['session'].get_inputs()[0].shape == ['batch', 32, 32, 3]
    rgb, model = pixels(75, 50), load('random.pth', 'cfg.py')
    found = torch.tensor(old['predict'](rgb)).softmax(0)
    for scores in found, load('model.onnx').scores(rgb):
        np.testing.assert_allclose(scores, model.scores(rgb), atol=1e-4)


def test_slim_weights_are_plain_and_score_as_the_average_did(monkeypatch):
    write_ade20k(Path('data/ade/ADEChallengeData2016'))
    ema = "custom_hooks = [dict(type='EMAHook', momentum=0.3)]\n"
    short = 'train_cfg = dict(max_iters=4)'
    base = 'segmenter_dicattn_ade20k.py'
    write_config(Path('cfg.py'), base, SEGMENTER + ema + short)
    cli('train', 'cfg.py', '--work-dir', 'run')
    monkeypatch.setitem(sys.modules, 'onnx', None)
    cli('export', 'run/iter_4.pth', '--out', 'new/slim.pth')

    with zipfile.ZipFile('new/slim.pth') as archive:
        pickled = archive.read('archive/data.pkl')
    operations = pickletools.genops(pickled)
    needed = {arg for code, arg, _ in operations if code.name == 'GLOBAL'}
    assert all(name.startswith(('torch', 'collections')) for name in needed)
    assert b'data/ade' not in pickled
    slim = torch.load('new/slim.pth', weights_only=True)
    assert list(slim) == ['state_dict', 'meta']
    assert slim['meta']['dataset_meta']['classes'][:2] == ['wall', 'building']
    torch.testing.assert_close(
        slim['state_dict'], weights('run/iter_4.pth'), rtol=0, atol=0
    )

    scores = []
    for checkpoint in ('run/iter_4.pth', 'new/slim.pth'):
        cli('test', 'cfg.py', checkpoint, '--work-dir', 'scored')
        hub = MessageHub.get_current_instance()
        scores.append(hub.get_scalar('test/aAcc').current())
    assert scores[0] == scores[1] > 0
    Image.fromarray(pixels(20, 30)).save('photo.png')
    cli('predict', 'new/slim.pth', 'photo.png')
    assert Path('predictions/classes.txt').read_text().startswith('wall\n')


def test_a_replaced_file_is_called_so(capsys):
    save_model('segmenter_dicattn_camvid.py', LINEAR)
    for verb in 'Wrote', 'Replaced':
        cli('export', 'cfg.py', 'random.pth', '--out', 'slim.pth')
        assert f'{verb} slim.pth' in capsys.readouterr().out


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['absent.pth'], 'no checkpoint absent.pth. Its folder has cut.pth, '),
        (['cut.pth'], 'cut.pth is damaged'),
        (['nan.pth'], 'NaN or infinity in backbone.pos_embed'),
        (['random.pth', '--out', './random.pth'], 'is an input of export'),
        (['random.pth', '--out', 'model.pb'], 'ends in .onnx'),
        (['random.pth', '--out', 'cfg.py/model.onnx'], 'cfg.py is a file'),
        (['random.pth', '--out', 'a.pth', '--size', 8], '--size is for ONNX'),
        (
            [
                'random.pth',
                '--cfg-options',
                'test_dataloader=None',
                'val_dataloader=None',
            ],
            'no test_dataloader',
        ),
        (
            [
                'random.pth',
                '--cfg-options',
                'model.test_cfg.mode=slide',
                'model.test_cfg.crop_size=64,64',
                'model.test_cfg.stride=8,8',
            ],
            'would pad a full window',
        ),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(arguments, message):
    save_model('segmenter_dicattn_camvid.py', LINEAR)
    Path('cut.pth').write_bytes(Path('random.pth').read_bytes()[:999])
    state = weights('random.pth')
    state['backbone.pos_embed'][0, 0, 0] = torch.nan
    torch.save(state, 'nan.pth')
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(SystemExit, match=message):
        cli('export', 'cfg.py', *arguments)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_normalising_pipeline_is_refused():
    step = "dict(type='Normalize', mean=[0] * 3, std=[1] * 3)"
    pipeline = f'test_dataloader = dict(dataset=dict(pipeline=[{step}]))'
    save_model('segmenter_dicattn_camvid.py', LINEAR + pipeline)
    with pytest.raises(ValueError, match='takes plain pixels'):
        export('cfg.py', 'random.pth')


def test_a_missing_package_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, 'onnxscript', None)
    with pytest.raises(ValueError, match='needs onnxscript. Run: pip install'):
        export('segmenter_dicattn_camvid', 'absent.pth')
