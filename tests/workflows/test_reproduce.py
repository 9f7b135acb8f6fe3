"""The experiments' recipes, and real runs of a tiny one."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import combinations, product

import mmengine
import pytest
import torch
from helpers import cli, write_cifar10
from mmengine.config import Config
from mmengine.dataset import Compose, default_collate
from mmengine.structures import PixelData
from mmpretrain.structures import DataSample
from mmseg.structures import SegDataSample
from PIL import Image

from mmdicattn.workflows.reproduce import reproduce
from mmdicattn.workflows.reproduce.experiments import (
    EXPERIMENTS,
    Claim,
    Data,
    Experiment,
    Row,
)
from mmdicattn.workflows.reproduce.recipe_check import check_unchanged
from mmdicattn.workflows.reproduce.records import read_folder
from mmdicattn.workflows.reproduce.runs import Recipe, Run, Settings
from mmdicattn.workflows.reproduce.small import SMALL, experiments_of
from mmdicattn.workflows.reproduce.subset import subset_indices

ROWS = {row.name: row for e in EXPERIMENTS.values() for row in e.rows.values()}
SMALL_ROWS = {row.name: row for e in SMALL.values() for row in e.rows.values()}
TOP1 = 'accuracy/top1'


def config(row, schedule, stage='final', nproc=1):
    settings = Settings(schedule, None, nproc, False, '', {})
    return Run(Recipe(row, settings), stage, 1e-3, 0).config()


@pytest.mark.parametrize('name', ROWS)
def test_every_row_takes_a_step_in_its_smoke_form(name):
    cfg = config(ROWS[name], 'smoke')
    mmengine.utils.import_modules_from_strings(**cfg.custom_imports)
    mmengine.init_default_scope(cfg.default_scope)

    side = 32 if 'rvt' not in name and 'cifar' in name else 64
    labels = PixelData(data=torch.ones(1, side, side, dtype=torch.long))
    samples = [
        SegDataSample(gt_sem_seg=labels.clone())
        if cfg.default_scope == 'mmseg'
        else DataSample().set_gt_label(label)
        for label in range(2)
    ]
    inputs = list(torch.randint(256, (2, 3, side, side)))
    if ROWS[name].data.unit == 'clouds':
        inputs = torch.rand(2, 256, 3)
    model = mmengine.MODELS.build(cfg.model)
    optimiser = mmengine.optim.build_optim_wrapper(model, cfg.optim_wrapper)
    log = model.train_step(
        dict(inputs=inputs, data_samples=samples), optimiser
    )
    assert log['loss'].isfinite()
    # The frontier's models keep their size.
    if ROWS[name].search_length is None:
        assert sum(p.numel() for p in model.parameters()) < 500_000
    for hook in cfg.get('custom_hooks', []):
        mmengine.HOOKS.build(hook)


@pytest.mark.parametrize('name', SMALL_ROWS)
def test_every_small_row_takes_a_step_on_its_own_pipeline(name):
    cfg = config(SMALL_ROWS[name], 'small')
    mmengine.utils.import_modules_from_strings(**cfg.custom_imports)
    mmengine.init_default_scope(cfg.default_scope)
    pipeline = Compose(cfg.train_dataloader.dataset.pipeline)
    images = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8).numpy()
    batch = default_collate(
        [pipeline(dict(img=x, gt_label=1)) for x in images]
    )
    model = mmengine.MODELS.build(cfg.model)
    optimiser = mmengine.optim.build_optim_wrapper(model, cfg.optim_wrapper)
    assert model.train_step(batch, optimiser)['loss'].isfinite()
    assert sum(p.numel() for p in model.parameters()) < 1_100_000


def test_small_variants_keep_their_baselines_rate_and_search_briefly():
    rows = SMALL['ablation'].rows
    assert rows['Ridge coder'].rate_of == rows['Dic-Attn']
    assert rows['Self-attention with local'].rate_of == rows['Self-attention']
    search, final = (
        config(rows['Dic-Attn'], 'small', x) for x in ('search', 'final')
    )
    assert search.train_cfg.max_epochs < final.train_cfg.max_epochs
    assert search.param_scheduler == final.param_scheduler
    with pytest.raises(ValueError, match='ade20k has no small schedule'):
        reproduce('ade20k', schedule='small')


@pytest.mark.parametrize(
    'name, schedule',
    [
        ('ade20k', 'full'),
        ('ade20k', 'short'),
        *product(['table2', 'table3', 'ablation'], ['full', 'small', 'short']),
    ],
)
def test_the_sides_of_a_comparison_share_their_recipe(name, schedule):
    keys = 'optim_wrapper', 'param_scheduler', 'train_cfg', 'train_dataloader'
    rows = experiments_of(schedule)[name].rows.values()
    sides = [(row, config(row, schedule)) for row in rows]
    for (one, first), (other, second) in combinations(sides, 2):
        assert one.lrs == other.lrs
        if one.data == other.data:
            assert [first[x] for x in keys] == [second[x] for x in keys]
            assert one == other or first != second


def test_the_frontiers_rows_differ_in_the_model_and_the_length_alone():
    sides = {}
    for row in EXPERIMENTS['frontier'].rows.values():
        cfg = config(row, 'full').to_dict()
        head = cfg['model'].pop('decode_head')
        del cfg['model']['backbone'], cfg['train_cfg']['max_iters']
        search = config(row.searched, 'full', 'search')
        side = [cfg, head['loss_decode'], row.searched.lrs]
        side += [search.train_cfg, search.param_scheduler]
        assert side == sides.setdefault(row.data, side), row.name
    assert len(sides) == 2


def test_processes_share_the_total_batch():
    row = ROWS['segmenter_dicattn_ade20k']
    sizes = [config(row, 'full', nproc=n).train_dataloader for n in (1, 2, 8)]
    assert [loader.batch_size for loader in sizes] == [8, 4, 1]
    with pytest.raises(ValueError, match='cannot share a batch of 8'):
        config(row, 'full', nproc=3)


@pytest.mark.parametrize('size', [2, 19, 1000])
def test_the_held_out_part_is_not_trained_on(size):
    held, rest = (
        subset_indices(size, part, None) for part in ('held', 'rest')
    )
    assert sorted(held + rest) == list(range(size))
    assert len(held) == max(size // 10, 1)


@pytest.mark.parametrize('name', ['ade20k', 'camvid', 'table3', 'frontier'])
def test_a_search_never_reads_the_test_set(name):
    row = next(iter(EXPERIMENTS[name].rows.values()))
    search, final = config(row, 'full', 'search'), config(row, 'full')
    scored = search.test_dataloader.dataset
    scored, test = scored.get('dataset', scored), final.test_dataloader.dataset
    assert any(scored.get(x) != test.get(x) for x in ('split', 'data_prefix'))
    assert scored.pipeline == test.pipeline
    assert search.val_dataloader is final.val_dataloader is None


TINY = Row(
    'vit_dicattn_cifar10',
    Data('Colours', 'Image Classification', 60, 7),
    (1e-9, 2e-2),
    'tiny',
    {
        'model.backbone': dict(patch_size=8, embed_dims=16, num_layers=1),
        'model.head.in_channels': 16,
        'auto_scale_lr.base_batch_size': 10,
        'train_dataloader.num_workers': 0,
        'train_dataloader.persistent_workers': False,
        'test_dataloader.num_workers': 0,
        'test_dataloader.persistent_workers': False,
        'train_cfg.max_epochs': 6,
    },
)
FOLDER = 'work_dirs/reproduce/full'
FINAL = f'{FOLDER}/{TINY.name}/lr0.02-seed0'


def register(patch, *more):
    rows = {row.variant: row for row in (TINY, *more)}
    claims = [Claim('tiny', 50.0, TOP1)]
    experiment = Experiment('Tiny', '', {TOP1: 'Top-1'}, rows, claims=claims)
    patch.setitem(EXPERIMENTS, 'tiny', experiment)


@pytest.fixture(scope='module')
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp('reproduce')
    write_cifar10(folder / 'data/cifar10')
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        register(patch)
        cli('reproduce', 'tiny', '--seeds', 1, '--data-note', '<b>my|copy')
    return folder


@pytest.fixture
def done(original, tmp_path, monkeypatch):
    """A finished experiment, in a folder that has moved."""
    folder = shutil.copytree(original, tmp_path / 'moved')
    monkeypatch.chdir(folder)
    register(monkeypatch)
    return folder


def test_the_record_is_the_last_checkpoints_score_at_the_best_rate(done):
    records = read_folder(done / FOLDER)
    assert sorted(
        (r.stage, r.lr, r.train_images, r.scored_images) for r in records
    ) == [
        ('final', 2e-2, 60, 7),
        ('search', 1e-9, 54, 6),
        ('search', 2e-2, 54, 6),
    ]
    assert [p.name for p in done.rglob('*.pth')] == ['epoch_6.pth']
    cfg = Config.fromfile(f'{FINAL}/run.py')
    assert cfg.optim_wrapper.optimizer.lr == 2e-2

    images = ['--out=scores.json', '--out-item=metrics']
    cli('test', f'{FINAL}/run.py', f'{FINAL}/epoch_6.pth', *images)
    score = json.loads((done / 'scores.json').read_text())[TOP1]
    (final,) = (r for r in records if r.stage == 'final')
    assert final.result[TOP1] == pytest.approx(score, abs=1e-3)
    page = (done / FOLDER / 'tiny.md').read_text()
    assert f'| 1 | {score:.2f} |' in page
    assert r'\<b\>my\|copy' in page
    assert Image.open(done / FOLDER / 'tiny.png').width > 500


def test_the_function_returns_the_records(done):
    records = reproduce('tiny', seeds=1, work_dir='work_dirs/reproduce')
    written = json.loads((done / FINAL / 'final.record.json').read_text())
    assert [r['stage'] for r in records].count('search') == 2
    assert written in [dict(record, format=1) for record in records]


@pytest.mark.parametrize(
    'name, value',
    [('schedule', 'long'), ('seeds', 0), ('nproc', 0), ('lrs', [-1])],
)
def test_the_function_names_a_bad_argument(name, value, tmp_path):
    with pytest.raises(ValueError, match=f'{name} must be'):
        reproduce('camvid', work_dir=tmp_path, **{name: value})


def test_resumes_from_a_checkpoint_and_repeats_nothing(done, capsys):
    searches = {p: p.read_text() for p in done.rglob('*-search/output.log')}
    (done / FINAL / 'final.record.json').unlink()
    # Leave what a run leaves when it is killed after its second epoch.
    shutil.move(done / FINAL / 'run.py', 'run.py')
    shutil.rmtree(FINAL)
    stop = ['--cfg-options', 'default_hooks.checkpoint.max_keep_ckpts=6']
    cli('train', 'run.py', '--work-dir', FINAL, *stop)
    for epoch in range(3, 7):
        (done / FINAL / f'epoch_{epoch}.pth').unlink()
    (done / FINAL / 'last_checkpoint').write_text('/elsewhere/epoch_2.pth')

    cli('reproduce', 'tiny', '--seeds', 1)
    assert 'Expect about' in capsys.readouterr().out
    assert re.search(
        'Resuming at .*epoch_2.pth', (done / FINAL / 'output.log').read_text()
    )
    assert (done / FINAL / 'final.record.json').exists()
    assert len(searches) == 2
    assert searches == {path: path.read_text() for path in searches}

    cli('reproduce', 'tiny', '--seeds', 1)
    assert 'Expect about' not in capsys.readouterr().out


def change_shipped_config(patch, options):
    register(patch, replace(TINY, options=TINY.options | options))


@pytest.mark.parametrize(
    'options',
    [
        {'default_hooks.later': dict(type='mmdicattn.LaterHook')},
        {'optim_wrapper.constructor': 'mmdicattn.LaterConstructor'},
        {'optim_wrapper.optimizer.fused': True},
        {'optim_wrapper.clip_grad.foreach': True},
        {'test_evaluator.type': 'mmdicattn.Accuracy'},
        {'visualizer.type': 'mmdicattn.LaterVisualizer'},
        {'test_cfg.type': 'mmdicattn.TestLoop'},
        {'model.head.type': 'mmdicattn.LinearClsHead'},
        {'custom_imports.imports': ['mmdicattn.cls', 'mmdicattn.engine']},
        {'train_dataloader.dataset.data_root': 'elsewhere'},
    ],
    ids=lambda options: next(iter(options)),
)
def test_runs_still_count_when_only_the_runtime_changes(
    done, monkeypatch, capsys, options
):
    change_shipped_config(monkeypatch, options)
    cli('reproduce', 'tiny', '--seeds', 1, '--nproc', 2)
    output = capsys.readouterr().out
    assert 'Expect about' not in output and 'not run' not in output


@pytest.mark.parametrize(
    'key, value, change',
    [
        ('model.backbone.attn_cfg.l1', 0.1, 'l1 was not set, and is 0.1 now'),
        ('model.backbone.attn_cfg', None, 'attn_cfg was not set, and is None'),
        ('train_cfg.max_epochs', 7, 'max_epochs was 6, and is 7 now'),
        ('optim_wrapper.optimizer.type', 'Adam', 'type was AdamW'),
        ('optim_wrapper.paramwise_cfg.flat_decay_mult', 1, 'mult was 0.0'),
        ('param_scheduler.0.end', 2, r'scheduler\.0\.end was 5'),
        ('auto_scale_lr.base_batch_size', 20, 'batch_size was 10, and is 20'),
        ('train_dataloader.dataset.pipeline.1.prob', 0, 'prob was 0.5'),
        ('test_dataloader.dataset.split', 'train', 'split was test'),
        ('custom_hooks', [dict(type='EMAHook')], 'is EMAHook now'),
    ],
)
def test_another_recipe_is_refused(done, monkeypatch, key, value, change):
    change_shipped_config(monkeypatch, {key: value})
    with pytest.raises(SystemExit, match=f'had another config.*{change}'):
        cli('reproduce', 'tiny', '--seeds', 1)


@pytest.mark.parametrize(
    'flags, change',
    [
        (['--amp'], 'amp was False'),
        (['--cfg-options', 'load_from=other.pth'], 'load_from was not set'),
    ],
)
def test_an_unfinished_run_remembers_its_flags(done, flags, change):
    for record in done.rglob('*.record.json'):
        record.unlink()
    with pytest.raises(SystemExit, match=change):
        cli('reproduce', 'tiny', *flags)


@pytest.mark.parametrize('stage', ['search', 'final'])
def test_either_stage_may_have_written_a_shared_folder(tmp_path, stage):
    settings = Settings('full', tmp_path, 2, True, '', {'load_from': 'a.pth'})
    recipe = Recipe(ROWS['segmenter_dicattn_camvid'], settings)
    run = Run(recipe, stage, 1e-3, 0)
    run.folder.mkdir(parents=True)
    run.config().dump(run.folder / 'run.py')
    (run.folder / 'iter_1000.pth').touch()
    check_unchanged(replace(recipe, settings=replace(settings, nproc=4)))

    shorter = replace(recipe.row, options={'train_cfg.max_iters': 10})
    with pytest.raises(ValueError, match='max_iters was 2000, and is 10'):
        check_unchanged(replace(recipe, row=shorter))


def test_a_row_takes_its_rate_from_anothers_short_search(done, monkeypatch):
    timed = TINY.options | {
        'default_hooks.t': dict(type='mmdicattn.TimingHook')
    }
    source = replace(TINY, variant='source', options=timed, search_length=3)
    taker = replace(source, variant='taker', rate_of=source, max_seeds=1)
    metrics = {TOP1: 'Top-1', 'train_seconds': 'Seconds', 'inference_ms': 'ms'}
    rows = {'Source, Colours': source, 'Taker, Colours': taker}
    experiment = Experiment('Timed', '', metrics, rows, costs=[*metrics][1:])
    monkeypatch.setitem(EXPERIMENTS, 'timed', experiment)
    records = reproduce('timed', rows=[taker.name])
    assert [(r['row'], r['stage'], r['lr'], r['length']) for r in records] == [
        (source.name, 'search', 2e-2, '3 epochs'),
        (source.name, 'search', 1e-9, '3 epochs'),
        (taker.name, 'final', 2e-2, '6 epochs'),
    ]
    seconds = records[-1]['result']['train_seconds']
    assert f'| {seconds:.1f} |' in (done / FOLDER / 'timed.md').read_text()
    assert Image.open(done / FOLDER / 'timed.png').width > 500
    assert reproduce('timed', rows=[taker.name]) == records


def test_a_failed_row_is_named_and_the_others_go_on(done, monkeypatch):
    hook = dict(custom_hooks=[dict(type='NoSuchHook')])
    register(
        monkeypatch, replace(TINY, variant='bad', options=TINY.options | hook)
    )
    bad = 'vit_dicattn_cifar10-bad'
    with pytest.raises(SystemExit, match=f'A run failed in {bad};'):
        cli('reproduce', 'tiny', '--seeds', 2, '--rows', bad, TINY.name)
    page = (done / FOLDER / 'tiny.md').read_text()
    assert '| bad |  |  | not run |' in page
    assert ' ± ' in page


@pytest.mark.parametrize(
    'arguments, message',
    [
        (['tabel2'], 'Did you mean table2'),
        (['tiny', '--rows', 'vit'], "has no row 'vit'"),
        (['tiny', '--amp'], 'had another config'),
        (['tiny', '--cfg-options', 'randomness.seed=1'], 'Use --lrs'),
        (['table2', '--rows', 'vit_sa_cifar10'], 'this copy has 60 and 7'),
        (['camvid'], 'data/CamVid'),
    ],
)
def test_refuses_before_any_run(done, arguments, message):
    before = sorted(done.rglob('*.record.json'))
    with pytest.raises(SystemExit, match=message):
        cli('reproduce', *arguments)
    assert sorted(done.rglob('*.record.json')) == before


def test_a_child_can_use_several_threads(tmp_path):
    """The other tests have one thread, with which a forked child works."""
    program = (
        'import pathlib, sys\n'
        'from mmdicattn.workflows.reproduce.execute import call_in_child\n'
        "work = 'import torch; print(int(torch.ones(2**20).sum()))'\n"
        'call_in_child(pathlib.Path(sys.argv[1]), exec, work)'
    )
    log = tmp_path / 'child.log'
    subprocess.run(
        [sys.executable, '-c', program, log],
        env=os.environ | dict(OMP_NUM_THREADS='2', MKL_NUM_THREADS='2'),
        timeout=300,
        check=True,
    )
    assert str(2**20) in log.read_text()
