"""From folders to a model on a pretrained encoder, within a budget."""

import os
import shutil
import signal
from pathlib import Path

import mmengine
import numpy as np
import pytest
import rasterio
import torch
from encoders import save_encoder
from helpers import COLOURS, cli, forget_runners, noisy, weights
from own import photo, save, stripes, write_set

from mmdicattn import load
from mmdicattn.runtime.progress import ProgressHook
from mmdicattn.workflows.fit import fit
from mmdicattn.workflows.new_config import new_config, schedule, speed
from mmdicattn.workflows.new_config.speed import Speed

SPEED = Speed(start=1, step=1, view=0.1, score=0.1)
TINY = dict(encoder='vit', crop=24)


@pytest.fixture(autouse=True)
def encoder_and_images(in_a_new_folder):
    save_encoder(Path('vit'))
    return write_set(Path(), count=8)


@pytest.fixture
def known_speed(monkeypatch):
    """Replace the trial, so that no test depends on the machine's speed."""
    trials = []

    def measure(cfg, *_):
        trials.append(cfg)
        return SPEED

    monkeypatch.setattr(schedule, 'measure_speed', measure)
    monkeypatch.setattr(schedule, 'has_fast_bfloat16', lambda _: False)
    return trials


def write_bands(path, labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    bands = np.dstack([photo(labels), labels, labels]).transpose(2, 0, 1)
    size = dict(count=5, height=len(labels), width=labels.shape[1])
    with rasterio.open(path, 'w', dtype='float32', **size) as file:
        file.write(bands)


def config(**options):
    path = new_config('images', 'masks', out='my.py', **TINY | options)
    return mmengine.Config.fromfile(path)


def run_fit(*folders, minutes=1, **options):
    forget_runners()
    folders = folders or ('images', 'masks')
    return fit(*folders, minutes=minutes, **TINY | options)


def test_one_command_gives_a_model_that_needs_nothing_else(
    known_speed, capsys, encoder_and_images
):
    cli('fit', 'images', 'masks', '--encoder', 'vit', '--minutes', 1.5)
    *_, score, _, report, _, predict = capsys.readouterr().out.splitlines()
    assert float(score.removeprefix('  mIoU ')) > 70
    page = Path(report.removeprefix('Report: ')).read_text()
    assert 'the model before it saw these images' in page

    shutil.rmtree('vit')
    shutil.rmtree('work_dirs/fit/runs')
    cli(*predict.replace('FOLDER', 'images').split()[1:])
    model = load('work_dirs/fit/model.pth')
    for name, truth in encoder_and_images.items():
        assert (model(f'images/{name}.png') == truth).mean() > 0.85
    cli('inspect', 'work_dirs/fit/model.pth', 'images/0.png')
    assert len([*Path('inspection').glob('atoms_*')]) == 2

    if torch.__version__ >= '2.7':
        cli('export', 'work_dirs/fit/model.pth')
        exported, image = load('model.onnx'), photo(stripes(9))
        assert (exported(image) == model(image)).mean() > 0.995


def test_the_scored_model_has_not_seen_the_held_out_images(
    known_speed, capsys
):
    option = {'test_dataloader.dataset.serialize_data': False}
    fitted = run_fit(minutes=0.2, cfg_options=option)
    runs, warning = Path('work_dirs/fit/runs'), 'trained on some of these'
    first, last = (next(runs.glob(f'{x}/*.pth')) for x in ('train', 'all'))
    assert str(first) in fitted.report.read_text()
    assert all(
        map(torch.equal, *(weights(x).values() for x in (last, fitted.model)))
    )
    for checkpoint in first, fitted.model:
        cli('test', 'work_dirs/fit/config.py', checkpoint)
        assert (warning in capsys.readouterr().out) == (checkpoint != first)


def test_a_validation_set_of_the_users_is_never_trained_on(known_speed):
    labels = stripes(20)
    save(Path('val/images/a.png'), photo(labels, 20))
    save(Path('val/masks/a.png'), labels)
    fitted = run_fit(minutes=0.2, val=['val/images', 'val/masks'])
    assert 'model.pth has these weights' in fitted.report.read_text()
    assert not Path('work_dirs/fit/runs/all').exists()


@pytest.mark.parametrize('stop', [3, 9], ids=['first run', 'second run'])
def test_the_same_call_resumes_exactly(known_speed, monkeypatch, stop):
    whole = weights(run_fit(minutes=0.2, out_dir='whole').model)
    steps = []

    def count_and_stop(*_, **__):
        steps.append(1)
        if len(steps) == stop:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(ProgressHook, 'after_train_iter', count_and_stop)
    with pytest.raises(SystemExit):
        run_fit(minutes=0.2)
    resumed = weights(run_fit(minutes=0.2).model)
    assert len(steps) == 10 and len(known_speed) == 2
    assert all(resumed[key].equal(whole[key]) for key in whole)


def test_other_data_gets_another_folder_and_nothing_is_lost(known_speed):
    first = run_fit(minutes=0.1)
    saved = first.model.read_bytes()
    save_encoder(Path('vit'), mean=(0.1, 0.2, 0.3))
    assert run_fit(minutes=0.1).model == Path('work_dirs/fit_2/model.pth')
    with pytest.raises(ValueError, match='would be replaced'):
        run_fit(minutes=0.1, out_dir='work_dirs/fit')
    assert first.model.read_bytes() == saved
    run_fit(minutes=0.1, out_dir='work_dirs/fit', overwrite=True)
    assert first.model.read_bytes() != saved
    assert Path('work_dirs/fit/earlier_runs_1/all/last_checkpoint').exists()


def test_a_users_folder_of_runs_stays():
    Path('mine/runs').mkdir(parents=True)
    with pytest.raises(ValueError, match='did not write mine/runs'):
        run_fit(out_dir='mine', overwrite=True)


def test_a_classifier_of_five_bands_is_never_frozen():
    for i in range(6):
        write_bands(Path('kinds', 'ab'[i % 2], f'{i}.tif'), stripes(i))
    new_config('kinds', out='my.py', **TINY)
    assert not mmengine.Config.fromfile('my.py').model.backbone.frozen


def test_data_beyond_the_cache_gets_fresh_crops(monkeypatch):
    monkeypatch.setattr(schedule, '_capacity', lambda *_: 5)
    cfg = config()
    assert cfg.model.backbone.frozen
    assert 'views' not in cfg.train_dataloader.dataset


def test_class_folders_and_their_weights_in_a_segmenter(known_speed):
    rng = np.random.default_rng(0)
    for colour, name in zip(COLOURS, 'abc', strict=True):
        for i in range(4):
            save(
                Path('pets', name, f'{i}.png'),
                noisy(np.tile(colour, (20, 24, 1)), rng),
            )
    fitted = run_fit('pets', minutes=2)
    assert fitted.scores['accuracy/top1'] == 100
    shutil.rmtree('vit')
    again = run_fit(minutes=0.1, encoder=None, checkpoint=fitted.model)
    key = 'backbone.network.model.pos_embed'
    assert weights(again.model)[key].equal(weights(fitted.model)[key])


def test_bands_in_tiles_have_no_seams(known_speed):
    for i in range(8):
        write_bands(Path(f'bands/{i}.tif'), stripes(i))
    fitted = run_fit('bands', 'masks', minutes=0.2, scale=1, crop=64)
    write_bands(Path('large.tif'), np.tile(stripes(0), (7, 6)))
    tiled, whole = (load(fitted.model, memory=x) for x in (1, 512))
    counts = [len(x.tiling.tiles((168, 192))) for x in (tiled, whole)]
    assert counts[0] > counts[1] == 1
    assert (tiled('large.tif') == whole('large.tif')).all()


def test_the_budget_decides_whether_the_encoder_is_fine_tuned(
    known_speed, capsys
):
    for minutes, is_frozen in (5, True), (500, False):
        cfg = config(minutes=minutes, overwrite=True)
        assert ('stays frozen' in capsys.readouterr().out) == is_frozen
        assert bool(cfg.train_dataloader.dataset.get('views')) == is_frozen
        options = dict(max_iters=2, val_interval=2)
        options = [f'train_cfg.{k}={v}' for k, v in options.items()]
        cli(
            'train',
            'my.py',
            '--cfg-options',
            *options,
            'train_dataloader.num_workers=0',
        )
        key, start = 'pos_embed', save_encoder(Path('same')).pos_embed
        now = weights('work_dirs/my/iter_2.pth')[
            f'backbone.network.model.{key}'
        ]
        assert now.equal(start) == is_frozen


@pytest.mark.parametrize('seed', range(6))
def test_a_simulated_training_fills_its_budget(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    step, view, score = 10 ** rng.uniform(-2, -0.5, 3)
    known, minutes = Speed(2, step, view, 10 * score), rng.uniform(0.5, 2)
    monkeypatch.setattr(schedule, 'measure_speed', lambda *_: known)
    monkeypatch.setattr(schedule, '_capacity', lambda *_: room)
    room, count = int(rng.choice([10, 1000])), int(rng.integers(8, 40))
    write_set(Path(), count=count)
    cfg = config(minutes=minutes, allow_copies=True)
    held = len(Path('my.val.txt').read_text().split())
    views, steps = (
        cfg.train_dataloader.dataset.get('views'),
        cfg.train_cfg.max_iters,
    )

    seconds, cached = known.start + steps * step, set()
    for draw in range(4 * steps):
        if (
            key := (draw % (count - held), rng.integers(views or 10**9))
        ) not in cached:
            seconds += view
            cached |= {key} if len(cached) < room else set()
    scored = len(cfg.val_dataloader.dataset.get('indices', range(held)))
    seconds += scored * known.score * steps / cfg.train_cfg.val_interval
    assert seconds == pytest.approx(60 * minutes, rel=0.1)
    assert 'indices' not in cfg.test_dataloader.dataset
    text = Path('my.py').read_text()
    known = SPEED  # The same call keeps its steps.
    config(minutes=minutes, allow_copies=True)
    assert Path('my.py').read_text() == text


@pytest.mark.parametrize(
    'options',
    [{}, dict(encoder=None, backbone='pyramid', model='xs', scale=1)],
)
def test_the_trial_runs_and_leaves_no_file(options, monkeypatch, capsys):
    monkeypatch.setattr(speed, '_SECONDS', 0)
    before = {*os.listdir()}
    cfg = config(minutes=0.5, **options)
    assert cfg.train_cfg.max_iters >= 10
    assert {*os.listdir()} - before == {
        'my.py',
        'my.val.txt',
        '.mmdicattn-outputs',
    }
    assert 'mmengine' not in capsys.readouterr().out


def test_an_image_has_a_few_fixed_views():
    cfg = config(crop=12)
    mmengine.init_default_scope('mmseg')

    def views(index, **changes):
        settings = cfg.train_dataloader.dataset | dict(views=3, **changes)
        dataset = mmengine.DATASETS.build(settings)
        samples = [dataset[index] for _ in range(40)]
        return {x['inputs'].numpy().tobytes() for x in samples}

    first = views(0, exclude=None, indices=[5])
    assert len(first) == 3
    assert views(5, exclude=None) == first


def test_a_folders_name_in_a_config_is_not_needed_later(tmp_path):
    cfg = config()
    cfg.model.backbone = dict(
        cfg.model.backbone, model_name='vit', pretrained=True, model_args={}
    )
    cfg.train_cfg.max_iters = 1
    cfg.dump('own.py')
    cli('train', 'own.py')
    with pytest.raises(SystemExit, match=r'mean=\[1, 1, 1\].*the same'):
        option = 'model.data_preprocessor.mean=[1,1,1]'
        cli('train', 'own.py', '--work-dir=b', '--cfg-options', option)
    shutil.rmtree('vit')
    longer = '--cfg-options', 'train_cfg.max_iters=2'
    cli('train', 'work_dirs/own/own.py', '--resume', *longer)
    assert load('work_dirs/own/iter_2.pth')('images/0.png').shape == (24, 32)


@pytest.mark.parametrize(
    'flags, message',
    [
        ('--minutes 0', 'minutes must be above 0'),
        ('--minutes nan', 'minutes must be above 0'),
        ('--encoder vit --backbone pyramid', '--encoder brings its own'),
        ('--encoder typo', 'neither a model of timm'),
    ],
)
def test_refusals_write_nothing(flags, message):
    with pytest.raises(SystemExit, match=message):
        cli('fit', 'images', 'masks', *flags.split())
    assert not Path('work_dirs').exists()
