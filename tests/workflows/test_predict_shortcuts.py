"""Threads, bfloat16 and ONNX's short start leave the results of predict."""

import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_near, cli, run, write_config
from mmengine.registry import MODELS, init_default_scope
from PIL import Image

import mmdicattn
from mmdicattn.inference import precision
from mmdicattn.inference.predictor import Predictor
from mmdicattn.io.raster import ReadOptions
from mmdicattn.runtime.config import load_config
from mmdicattn.workflows.predict import predict
from mmdicattn.workflows.predict.threads import mapped

ONNX_PROCESS = """
import sys
from mmdicattn.cli import main
main(['predict', 'model.onnx', 'photos/0.png', '--out-dir', sys.argv[1]])
slow = {'mmseg', 'mmpretrain', 'mmengine.runner', 'torch._dynamo'}
assert not slow & set(sys.modules), slow & set(sys.modules)
"""


@pytest.fixture(scope='module')
def folder(tmp_path_factory):
    """A random pyramid whose labels vary, and some images of blobs."""
    folder = tmp_path_factory.mktemp('pyramid')
    path = write_config(folder / 'cfg.py', 'pyramid_dicattn_camvid.py', '')
    init_default_scope('mmseg')
    model = MODELS.build(load_config(path).model)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1
    blobs = torch.nn.functional.interpolate(torch.rand(7, 3, 6, 8), (90, 120))
    model(2 * blobs - 1, mode='tensor')
    torch.save(model.state_dict(), folder / 'model.pth')
    (folder / 'photos').mkdir()
    for index, x in enumerate((255 * blobs).byte().permute(0, 2, 3, 1)):
        picture = Image.fromarray(x[: 60 + 5 * index].numpy())
        picture.save(folder / f'photos/{index}.png')
    picture.resize((3000, 200)).save(folder / 'photos/wide.tif')
    return folder


@pytest.fixture
def pyramid(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def labels(rows):
    return [np.asarray(Image.open(row['labels'])) for row in rows]


def test_two_at_a_time_give_the_labels_of_one(
    pyramid, two_threads, tmp_path, monkeypatch
):
    options = dict(config='cfg.py', scale=1, precision='float32')
    threads, label = {}, Predictor.label

    def noting(model, raster, tile):
        threads[tile.core[1].start > 0] = threading.current_thread()
        return label(model, raster, tile)

    monkeypatch.setattr(Predictor, 'label', noting)
    two = predict('model.pth', 'photos', out_dir=tmp_path / '2', **options)
    # Both photos and the later tiles of the wide image were seen there.
    assert len(threads) == 2
    assert threading.main_thread() not in threads.values()
    assert torch.get_num_threads() == 2

    options.update(memory=512, out_dir=tmp_path / '1')
    one = predict('model.pth', 'photos', **options)
    assert {*threads.values()} == {threading.main_thread()}
    assert len(one) == 8
    for first, second in zip(labels(one), labels(two), strict=True):
        assert len(np.unique(first)) > 2
        assert (first != second).mean() < 1e-3


def test_an_unreadable_image_stops_no_other(pyramid, two_threads, tmp_path):
    data = Path('photos/0.png').read_bytes()
    (tmp_path / 'in').mkdir()
    for name in 'abcde':
        (tmp_path / f'in/{name}.png').write_bytes(
            data[:-200] if name == 'b' else data
        )
    with pytest.raises(ValueError, match='not readable images: .*b.png'):
        predict(
            'model.pth',
            tmp_path / 'in',
            config='cfg.py',
            out_dir=tmp_path / 'o',
        )
    written = sorted(x.stem for x in (tmp_path / 'o/labels').iterdir())
    assert written == [*'acde']


def test_a_classifier_keeps_its_order(project, tmp_path, two_threads):
    colours = np.random.default_rng(0).integers(256, size=(12, 3), dtype='u1')
    for index, colour in enumerate(colours):
        Image.new('RGB', (32, 32), (*colour,)).save(
            tmp_path / f'{index:02}.png'
        )
    model = mmdicattn.load('cls.pth')
    assert model.allows_threads
    rows = predict('cls.pth', tmp_path, out_dir=tmp_path / 'out')
    expected = [model.scores(tmp_path / row['image']).max() for row in rows]
    assert [row['image'][:2] for row in rows] == [f'{x:02}' for x in range(12)]
    assert [row['score'] for row in rows] == pytest.approx(expected, abs=1e-4)


def test_an_error_ends_the_jobs_and_restores_the_threads(two_threads):
    started = []
    with (
        pytest.raises(ZeroDivisionError),
        mapped(
            lambda x: started.append(x) or 1 / x, range(99), True
        ) as results,
    ):
        list(results)
    assert len(started) < 9
    assert torch.get_num_threads() == 2


def test_another_librarys_backbone_gets_one_thread(pyramid, tmp_path):
    init_default_scope('mmseg')
    cfg = load_config('frontier/segformer-b0_camvid')
    torch.save(MODELS.build(cfg.model).state_dict(), tmp_path / 'other.pth')
    model = mmdicattn.load(tmp_path / 'other.pth', cfg, precision='auto')
    assert not model.allows_threads
    assert model.precision == 'float32'


@pytest.mark.parametrize('is_fast', [False, True])
def test_predict_states_its_precision(
    is_fast, pyramid, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(precision, 'has_fast_bfloat16', lambda _: is_fast)
    command = 'predict', 'cfg.py', 'model.pth', 'photos/0.png', '--out-dir'
    cli(*command, tmp_path / 'a')
    expected = 'bfloat16' if is_fast else 'float32'
    assert f'Precision: {expected}\n' in capsys.readouterr().err
    cli(*command, tmp_path / 'b', '--precision', 'float32')
    assert 'Precision: float32\n' in capsys.readouterr().err
    assert mmdicattn.load('model.pth', 'cfg.py').precision == 'float32'


@pytest.mark.parametrize('scale', [None, 1])
def test_bfloat16_rounds_a_segmenters_logits(scale, pyramid):
    found = []
    for name in 'bfloat16', 'float32':
        model = mmdicattn.load(
            'model.pth', 'cfg.py', scale=scale, precision=name
        )
        found.append(model.logits(model.read('photos/6.png')).full()[0])
    assert found[0].dtype == torch.float32
    assert not torch.equal(*found)
    assert_near('logits', *found, 0.15)


def test_bfloat16_leaves_a_classifiers_scores_precise(project):
    image = np.full((32, 32, 3), 128, np.uint8)
    low, exact = (
        mmdicattn.load('cls.pth', precision=name).scores(image)
        for name in ('bfloat16', 'float32')
    )
    assert low.sum() == pytest.approx(1, abs=1e-6)
    assert 0 < np.abs(low - exact).max() < 0.03


def test_auto_spares_the_papers_models_and_deep_bands(project, monkeypatch):
    monkeypatch.setattr(precision, 'has_fast_bfloat16', lambda _: True)
    model = mmdicattn.load('seg.pth', precision='auto')
    assert model.precision == 'float32'
    pyramid = dict(backbone=dict(type='mmdicattn.DicAttnPyramid'))
    deep = replace(model.spec, bands=ReadOptions(dtype='uint16', fill=[0]))
    for spec, expected in (model.spec, 'bfloat16'), (deep, 'float32'):
        chosen = precision.choose_precision('auto', spec, pyramid, 'cpu')
        assert chosen == expected
    with pytest.raises(ValueError, match="precision must .* got 'half'"):
        mmdicattn.load('seg.pth', precision='half')


@pytest.mark.skipif(torch.__version__ < '2.7', reason='it has no exporter')
def test_an_onnx_file_starts_without_openmmlabs_models(pyramid, tmp_path):
    onnx = pytest.importorskip('onnx')
    cli('export', 'cfg.py', 'model.pth')
    run(sys.executable, '-c', ONNX_PROCESS, tmp_path)
    models = (
        mmdicattn.load('model.onnx'),
        mmdicattn.load('model.pth', 'cfg.py'),
    )
    found = np.asarray(Image.open(tmp_path / 'labels/0.png'))
    assert (found != models[1]('photos/0.png')).mean() < 1e-3
    coarse = [x.logits(x.read('photos/0.png')).maps for x in models]
    assert coarse[0].shape == coarse[1].shape
    changed = onnx.load('model.onnx')
    (spec,) = (x for x in changed.metadata_props if x.key == 'mmdicattn')
    spec.value = spec.value.replace('"sky"', '"air"')
    onnx.save(changed, 'model.onnx')
    assert mmdicattn.load('model.onnx').classes[0] == 'air'  # Not the cache's.
    with pytest.raises(ValueError, match='An ONNX file runs in float32'):
        mmdicattn.load('model.onnx', precision='bfloat16')
