"""Predicting and scoring in tiles, from a checkpoint or from ONNX."""

import resource
import shutil
import signal
from collections import namedtuple
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import rasterio
from helpers import cli, free_port
from mmseg.apis import inference_model, init_model
from own import photo, save
from PIL import Image
from rasterio.control import GroundControlPoint
from scenes import PLACE, patches, read_tiff, save_tiff
from sklearn.metrics import jaccard_score

from mmdicattn import export, load
from mmdicattn.inference.predictor import Predictor
from mmdicattn.io.raster import Raster
from mmdicattn.workflows.benchmark import benchmark
from mmdicattn.workflows.predict import predict as predict_files
from mmdicattn.workflows.test import test as score

SCENE = 'scene/images/a.tif'


@pytest.fixture
def truth(trained_at_scale):
    return trained_at_scale


@pytest.fixture
def predict(tmp_path_factory):
    def predict(model, source, **options):
        options.update(precision='float32')  # That of test and of ONNX.
        options.setdefault('out_dir', tmp_path_factory.mktemp('out'))
        (row,) = predict_files(model, source, **options)
        return read_tiff(row['labels'])

    return predict


def counting(method):
    original = getattr(Predictor, method)
    return mock.patch.object(
        Predictor, method, autospec=True, side_effect=original
    )


def test_a_geotiff_gets_labels_in_its_place(truth, tmp_path):
    cli('predict', 'rgb.pth', SCENE, '--out-dir', tmp_path)
    with rasterio.open(tmp_path / 'labels/a.tif') as file:
        labels, profile, colours = file.read(1), file.profile, file.colormap(1)
    assert (profile['crs'], profile['transform']) == tuple(PLACE.values())
    assert profile['tiled'] and profile['compress'] == 'deflate'
    assert len({colours[label] for label in range(3)}) == 3
    assert profile['nodata'] == 255 and (labels == 255).sum() == 40 * 70
    assert (labels[:40, :70] == 255).all() and (labels == truth).mean() > 0.85
    masks = read_tiff(tmp_path / 'masks/a.tif')
    assert np.array_equal(masks, np.where(labels == 255, 255, labels * 10))


def test_a_crs_that_needs_a_sidecar_is_kept(truth, tmp_path):
    place = dict(PLACE, crs='+proj=eqearth +lon_0=20 +datum=WGS84')
    path = save_tiff(tmp_path / 'a.tif', photo(truth[:50, :50]), **place)
    (row,) = predict_files('rgb.pth', path, out_dir=tmp_path / 'out')
    with rasterio.open(row['labels']) as file, rasterio.open(path) as source:
        assert file.crs and file.crs == source.crs
    assert not [*tmp_path.rglob('*.partial')]


def test_a_pyramid_without_its_box_slides(truth, predict):
    options = {'model.test_cfg.box': None}
    windows = predict('rgb.pth', SCENE, cfg_options=options)
    assert 0.8 < (windows == predict('rgb.pth', SCENE)).mean() < 1


def test_other_datasets_are_not_scored_in_tiles(project, tmp_path):
    with pytest.raises(ValueError, match='needs a mmdicattn.SegFolder'):
        score('seg.py', 'seg.pth', scale=1, work_dir=tmp_path)


def test_control_points_are_kept_too(truth, tmp_path):
    points = [
        GroundControlPoint(x, y, 55 + y, 25 - x)
        for x, y in [(0, 0), (9, 0), (0, 9)]
    ]
    image = photo(truth[:50, :50])
    path = save_tiff(tmp_path / 'a.tif', image, gcps=points, crs='EPSG:4326')
    (row,) = predict_files('rgb.pth', path, out_dir=tmp_path / 'out')
    with rasterio.open(row['labels']) as file:
        found, crs = file.gcps
    assert crs == 'EPSG:4326'
    assert [(p.row, p.x) for p in found] == [(p.row, p.x) for p in points]


@pytest.mark.parametrize('scale', [1, 0.5, 1.3])
def test_large_tiles_leave_no_seam(truth, predict, scale):
    with counting('logits') as calls:
        whole = predict('rgb.pth', SCENE, scale=scale)
        assert calls.call_count == 1
        tiled = predict('rgb.pth', SCENE, scale=scale, memory=12)
    assert calls.call_count > 2
    assert (tiled != whole).mean() < (0.01 if scale == 1.3 else 1e-3)


def test_windows_in_tiles_are_mmsegs_windows_on_the_whole(truth, predict):
    with mock.patch.object(
        Raster, 'read', autospec=True, side_effect=Raster.read
    ) as read:
        tiled = predict('bands.pth', 'bands.tif', memory=8)
    sides = [
        x.stop - x.start for call in read.call_args_list for x in call.args[1]
    ]
    assert max(sides) < 300
    assert (tiled == truth).mean() > 0.8
    plain = {'model.test_cfg.blend': False}
    tiled = predict('bands.pth', 'bands.tif', memory=8, cfg_options=plain)
    options = {'model.type': 'EncoderDecoder'}
    stock = init_model('bands.py', 'bands.pth', 'cpu', options)
    expected = inference_model(stock, 'bands.tif').pred_sem_seg.data[0].numpy()
    assert (tiled != expected).mean() < 1e-5


def test_the_test_scores_what_predict_writes(truth, predict, tmp_path):
    folders = 'scene/images', 'scene/masks'
    scores = score(None, 'rgb.pth', *folders, memory=30, work_dir=tmp_path)
    labels = predict('rgb.pth', SCENE, memory=30)
    known = labels != 255
    expected = jaccard_score(truth[known], labels[known], average='macro')
    assert scores['mIoU'] == pytest.approx(100 * expected, abs=0.006)
    with pytest.raises(ValueError, match='tile by tile.*mmdicattn predict'):
        score('rgb.py', 'rgb.pth', out=tmp_path / 'maps')


@pytest.mark.parametrize(
    'name, source', [('rgb', SCENE), ('bands', 'bands.tif')]
)
def test_onnx_gives_the_checkpoints_outputs(
    truth, predict, tmp_path, name, source
):
    graph = export(f'{name}.py', f'{name}.pth', tmp_path / 'model.onnx')
    for options in dict(memory=30), dict(scale=0.7):
        expected = predict(f'{name}.pth', source, **options)
        actual = predict(graph, source, **options)
        assert (actual != expected).mean() < 1e-4
    cli('predict', graph, source, '--out-dir', tmp_path / 'cli')
    written = {x.parent.name for x in (tmp_path / 'cli').glob('[!.]*/*')}
    assert written == {'labels', 'masks', 'overlays'}


def test_the_labels_do_not_depend_on_the_processes(
    truth, tmp_path, monkeypatch
):
    monkeypatch.setenv('PORT', str(free_port()))
    folder = Path(shutil.copytree('rgb/images', tmp_path / 'in'))
    shutil.copy(SCENE, folder)
    (folder / 'empty.png').touch()
    noise = np.random.default_rng(0).integers(
        255, size=(700, 700, 3), dtype='u1'
    )
    cut = save_tiff(folder / 'cut.tif', noise, tiled=True)
    cut.write_bytes(cut.read_bytes()[:-200_000])
    outputs = []
    for nproc in None, 2:
        out = tmp_path / f'out{nproc}'
        with pytest.raises(ValueError, match='Process 0 ended|not readable'):
            predict_files(
                'rgb.pth', folder, out_dir=out, memory=30, nproc=nproc
            )
        paths = [out / 'classes.txt', *out.glob('[!.]*/*')]
        outputs.append({x.relative_to(out): x.read_bytes() for x in paths})
    assert len(outputs[0]) == 3 * 5 + 1 and outputs[0] == outputs[1]


def test_a_job_started_again_keeps_what_it_had_finished(truth, tmp_path):
    folder, out = tmp_path / 'in', tmp_path / 'out'
    for name in 'abc':
        save_tiff(folder / f'{name}.tif', photo(truth[:60, :60]))

    def run(**options):
        with counting('logits') as calls:
            assert (
                len(predict_files('rgb.pth', folder, out_dir=out, **options))
                == 3
            )
        return calls.call_count

    first = load('rgb.pth').logits(photo(truth[:60, :60]))
    answers = [first, KeyboardInterrupt]
    with (
        mock.patch.object(Predictor, 'logits', side_effect=answers),
        pytest.raises(KeyboardInterrupt),
    ):
        predict_files('rgb.pth', folder, out_dir=out)
    assert {x.stem for x in out.glob('[!.]*/*')} == {'a'}
    assert [run(), run()] == [2, 0] and not [*out.rglob('*.partial')]
    save_tiff(folder / 'a.tif', photo(truth[:70, :60]))
    (out / 'masks/c.tif').unlink()
    assert [run(overwrite=True), run(scale=2, overwrite=True)] == [2, 3]


def test_too_little_disk_is_refused_before_any_work(truth, predict):
    usage = namedtuple('Usage', 'free')(10_000)
    with (
        mock.patch('shutil.disk_usage', return_value=usage),
        mock.patch.object(Predictor, 'logits', side_effect=AssertionError),
        pytest.raises(ValueError, match='0.0 MB free.* outputs of a.tif'),
    ):
        predict('rgb.pth', SCENE)


@pytest.mark.parametrize('limit', [1000, 9000])
def test_a_disk_that_fills_leaves_no_half_written_file(truth, tmp_path, limit):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(OSError, match='Not written.*a.tif'):
            predict_files('rgb.pth', SCENE, out_dir=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)
    assert not [*tmp_path.glob('[!.]*/*')]


def test_a_large_image_gets_a_preview_of_bounded_size(truth, tmp_path):
    path = save(tmp_path / 'a.png', np.zeros((40, 5000), np.uint8))
    predict_files('rgb.pth', path, out_dir=tmp_path / 'out')
    assert Image.open(tmp_path / 'out/labels/a.png').size == (5000, 40)
    assert Image.open(tmp_path / 'out/overlays/a.png').width <= 2048


@pytest.mark.parametrize(
    'options, message',
    [
        (dict(scale=0), 'scale must be from 1/256 to 16'),
        (dict(scale=float('nan')), 'scale must be'),
        (dict(memory=0), 'memory must be a positive'),
        (dict(bands=[0, 1, 2]), 'counted from 1'),
        (dict(bands=[1, 2]), 'takes 3 bands, and --bands names 2'),
    ],
)
def test_bad_arguments_are_named(truth, predict, options, message):
    with pytest.raises(ValueError, match=message):
        predict('rgb.pth', SCENE, **options)


def test_an_image_unlike_the_trainings_is_a_question(train):
    for seed in range(6):
        labels = patches((48, 48), seed)
        save(Path(f'my/images/{seed}.png'), photo(labels, seed))
        save(Path(f'my/masks/{seed}.png'), labels)
    train('my')
    truth = patches((480, 480))
    save_tiff(Path('new/big.tif'), photo(truth), **PLACE)
    save(Path('true/big.png'), truth)
    save(Path('twice.png'), photo(truth[:96, :96]))
    save(Path('part.png'), photo(truth[:24, :24]))

    def run(source, **options):
        row = predict_files('my.pth', source, overwrite=True, **options)[0]
        return np.array(Image.open(row['labels']))

    assert run('my/images').shape == (48, 48)
    question = 'unlike the training images.* --scale 1. .* --whole'
    for source in 'new/big.tif', 'twice.png', 'part.png':
        with pytest.raises(ValueError, match=question):
            run(source)
    with pytest.raises(ValueError, match=question):
        score(None, 'my.pth', 'new', 'true')
    shrunk = run('new', whole=True)
    assert np.array_equal(read_tiff('predictions/labels/big.tif'), shrunk)
    tiled = run('new', scale=1)
    assert not Path('predictions/labels/big.png').exists()
    assert (tiled == truth).mean() > max(0.8, (shrunk == truth).mean() + 0.2)
    scores = score(None, 'my.pth', 'new', 'true', scale=1)
    assert scores['aAcc'] == pytest.approx(100 * (tiled == truth).mean(), 1e-4)

    size = dict(height=20_000, width=20_000, count=1, dtype='uint8')
    rasterio.open('huge.tif', 'w', sparse_ok=True, **size, **PLACE).close()
    with pytest.raises(ValueError, match='huge.tif is 20000x20000.* --scale'):
        run('huge.tif')


def test_the_benchmark_runs_predict_on_files(tmp_path, capsys):
    config = 'pyramid_dicattn_dubai'
    results = benchmark(config, files=['300.tif'], work_dir=tmp_path)
    (record,) = results['records']
    assert (record['reason'], record['shape']) == (None, [300, 300])
    assert (
        record['peak_bytes'] > 2**27 and '300.tif' in capsys.readouterr().out
    )
    with pytest.raises(ValueError, match="such as 6144.tif.* got 'a.jpg'"):
        benchmark(config, files=['a.jpg'])
