"""What the benchmark counts and reports. No test depends on a speed."""

import json
import re
import resource
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import cli
from mmengine.config import Config
from mmengine.registry import MODELS, init_default_scope
from PIL import Image
from torch import nn

from mmdicattn.ops import inverse
from mmdicattn.workflows.benchmark import (
    _choose_dtype,
    baselines,
    benchmark,
    layers,
    measure,
    models,
)
from mmdicattn.workflows.benchmark.measure import Record, count_cost
from mmdicattn.workflows.benchmark.report import comparison_table

CAPABILITY = 'torch.cuda.get_device_capability'


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run the command with one call a sample, and return its JSON."""
    monkeypatch.setattr(measure, '_SAMPLE_SECONDS', 0)

    def run(*flags):
        cli('benchmark', '--work-dir', tmp_path, '--repeats', 2, *flags)
        newest = max(tmp_path.glob('*/benchmark.json'))
        return json.loads(newest.read_text())

    return run


def by(results, *keys):
    return {tuple(r[key] for key in keys): r for r in results['records']}


def test_the_table_has_every_row_in_both_modes(command, capsys, tmp_path):
    results = command('--shape', '2x24x16', '--tokens', 12, 24)
    rows = [x for x in layers.MIXERS if not re.search('triton|offset', x)]
    table = [r for r in results['records'] if r['shape'] == [2, 24, 16]]
    assert [(r['name'], r['mode']) for r in table] == [
        (name, mode)
        for mode in ('inference', 'training')
        for name in (*rows, '2 products', '6 products')
    ]
    for record in results['records']:
        assert record['status'] == 'ok', record
        assert len(record['samples_ms']) == 2
    printed = capsys.readouterr().out
    assert all(printed.count(layers.MIXERS[n].title) == 2 for n in rows)
    assert Image.open(next(tmp_path.glob('*/benchmark.png'))).width > 1000


def test_the_function_returns_what_it_writes(project, monkeypatch, tmp_path):
    monkeypatch.setattr(measure, '_SAMPLE_SECONDS', 0)
    results = benchmark(
        Config.fromfile('cls.py'),
        size=[16, (16, 24)],
        inference_only=True,
        repeats=1,
        work_dir=str(tmp_path),
    )
    (path,) = tmp_path.glob('*/benchmark.json')
    assert results == json.loads(path.read_text())
    found = {(*r['shape'][2:], r['status']) for r in results['records']}
    assert found == {(16, 16, 'ok'), (16, 24, 'ok')}


@pytest.mark.parametrize('name, value', [('dtype', 'half'), ('repeats', 0)])
def test_the_function_names_a_bad_argument(name, value, tmp_path):
    with pytest.raises(ValueError, match=f'{name} must be .*{value}'):
        benchmark(work_dir=tmp_path, **{name: value})


@pytest.mark.parametrize(
    'name, parameters, products, token_pairs',
    [
        ('sa', 4 * 512 * 513, 4, 2),
        ('ridge', 512 * 1025 + 1, 2, 0),
        ('dicattn', 512 * 1025 + 1, 6, 0),
        # Two directions of four gates on C + C / 2 inputs, and a projection.
        ('lstm', 1_839_616, 7, 0),
    ],
)
def test_counts_match_arithmetic(name, parameters, products, token_pairs):
    N, C = 16384, 512
    macs = products * N * C**2 + token_pairs * N**2 * C
    mixer = layers._build(name, C)
    assert count_cost(mixer, (1, N, C), (128, 128)) == [parameters, macs]


def test_the_solve_is_timed_in_training_only(command):
    solve = inverse._by_cholesky
    with mock.patch.object(inverse, '_by_cholesky', wraps=solve) as spy:
        command('--shape', '1x9x8', '--tokens', '--mixers', 'ridge')
    real = [call for call in spy.mock_calls if not call.args[0].is_meta]
    # One for inference; in training two warm-ups and two samples.
    assert len(real) == 1 + 4


def test_peak_memory_is_the_most_held_at_once():
    def step():
        first = torch.empty(1000)
        torch.empty(3000)
        return first, torch.empty(2000)

    assert measure.peak_bytes(step, 'cpu') == 4 * 4000
    assert measure.peak_bytes(lambda: np.empty(500), 'cpu') == 8 * 500


class Greedy(nn.Module):
    """From 16 tokens on, it asks for a GiB, which it never touches."""

    def __init__(self, embed_dims):
        super().__init__()

    def forward(self, x, hw_shape):
        x.new_empty(2**28 if x.shape[1] >= 16 else 0)
        return x.sin()


def test_a_row_out_of_memory_is_shown_as_such(command, monkeypatch, capsys):
    build = layers._build
    monkeypatch.setattr(
        layers,
        '_build',
        lambda name, C: Greedy(C) if name == 'dual' else build(name, C),
    )
    monkeypatch.setattr(measure, '_free_bytes', lambda: 2**29)
    limit = resource.getrlimit(resource.RLIMIT_DATA)
    flags = '--shape 1x4x8 --tokens 4 16 64 --mixers dual ridge'
    results = command(*flags.split(), '--inference-only')
    statuses = {
        (r['name'], r['shape'][1]): r['status'] for r in results['records']
    }
    assert [statuses['dual', n] for n in (4, 16, 64)] == [
        'ok',
        'out of memory',
        'out of memory',
    ]
    assert statuses['ridge', 64] == 'ok'
    assert capsys.readouterr().out.count('out of memory') == 2
    assert resource.getrlimit(resource.RLIMIT_DATA) == limit


def test_a_size_that_would_take_too_long_is_skipped(command, monkeypatch):
    monkeypatch.setattr(measure, 'seconds_per_call', lambda step, device: 10.0)
    flags = '--shape 1x16x8 --tokens 64 --mixers ridge --time-limit 60'
    results = command(*flags.split(), '--inference-only')
    larger = [r for r in results['records'] if r['shape'][1] == 64]
    # Four times the tokens cost self-attention 10 times the MACs here.
    assert [r['status'] for r in larger] == ['too slow', 'ok']


def test_a_row_that_cannot_be_built_does_not_stop_the_rest(command, capsys):
    results = command('--shape', '1x4x129', '--tokens', '--mixers', 'ridge')
    found = by(results, 'name', 'mode')
    assert found['sa', 'training']['status'] == 'failed'
    assert 'in count_heads' in found['sa', 'training']['traceback']
    assert found['ridge', 'training']['status'] == 'ok'
    assert 'does not divide embed_dims=129' in capsys.readouterr().out


def test_ratios_come_from_medians():
    times = dict(slow=[90, 10, 12], fast=[3], floor=[2])
    records = [
        Record(name, 'layer', (1, 4, 4), 'inference', 7, samples_ms=samples)
        for name, samples in times.items()
    ]
    titles = dict(slow='Slow', fast='Fast')
    table = comparison_table(records, titles, 'slow', lambda name: 'floor')
    cells = [cell.strip() for cell in table.splitlines()[3].split('|')[1:-1]]
    assert cells == ['Fast', '7', '', '3.00', '4.00', '', '1.50']


def test_a_second_run_keeps_the_first(command, tmp_path):
    flags = '--shape', '1x4x8', '--tokens', '--mixers', 'sa'
    command(*flags), command(*flags)
    assert len(list(tmp_path.glob('*/benchmark.json'))) == 2


@pytest.mark.parametrize(
    'config, names',
    [('seg.py', ['config', 'sa', 'stock']), ('cls.py', ['config', 'sa'])],
)
def test_a_config_is_timed_beside_baselines(project, command, config, names):
    results = command(config, '--size', '32x48')
    found = by(results, 'part', 'mode', 'name')
    assert list(found) == [
        (part, mode, name)
        for part in ('backbone', 'model')
        for mode in ('inference', 'training')
        for name in names
    ]
    assert {record['status'] for record in found.values()} == {'ok'}
    assert 0 < results['data']['waiting_ms'] < results['data']['step_ms']


def test_rivals_are_timed_also_in_onnx_runtime(project, command, capsys):
    pytest.importorskip('onnxruntime')
    flags = '--size 32 --onnx --inference-only --rivals seg.py'
    results = command('pyramid_conv_camvid', *flags.split())
    found = by(results, 'part', 'mode', 'name')
    parts = [(x, 'inference') for x in ('backbone', 'network', 'model')]
    parts.insert(2, ('network', 'onnx'))
    assert list(found) == [
        (*x, name) for x in parts for name in ('config', 'seg')
    ]
    assert all(record['median_ms'] for record in found.values()), found
    printed = capsys.readouterr().out
    assert 'ONNX Runtime ms' in printed
    assert len(re.findall(r'\| seg .* 1\.00 \|', printed)) == 3


def test_the_stock_segmenter_uses_only_mmsegs_classes(project):
    init_default_scope('mmseg')
    cfg = Config.fromfile('seg.py')
    cfg.model.update(channels_last=True, fused_attention=True)
    cfgs = baselines.model_and_baselines(cfg)
    stock, ours = MODELS.build(cfgs['stock']), MODELS.build(cfgs['sa'])
    assert not any('mmdicattn' in type(m).__module__ for m in stock.modules())
    ours.load_state_dict(stock.state_dict())
    stock.eval(), ours.eval()
    images = torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(ours(images), stock(images))


def test_missing_data_skips_only_the_data_timing(
    trained, command, monkeypatch, tmp_path, capsys
):
    monkeypatch.chdir(tmp_path)
    results = command(trained / 'cls.py')
    assert 'data' not in results and len(results['records']) == 8
    assert 'The wait for data is not measured' in capsys.readouterr().out
    assert not (tmp_path / 'data').exists()


@pytest.mark.parametrize(
    'flags, message',
    [
        ('--shape 8x1024', 'images x tokens x channels'),
        ('--shape 1x0x8', 'a number from 1 up'),
        ('--mixers swin', "no row 'swin'.*window"),
        ('--mixers ridge-triton', 'needs a CUDA device and Triton'),
        ('--cuda-graphs', 'needs a CUDA device'),
        ('--device cuda', 'cannot be used'),
        ('--onnx', '--onnx needs a CONFIG'),
        ('--rivals a.py', '--rivals needs a CONFIG'),
        ('segmenter_sa_camvid --onnx --dtype bf16', 'needs --device cpu and'),
        ('segmenter_sa_camvid --rivals vit_sa_cifar10', 'no config of mmseg'),
        ('--size 512', '--size needs a CONFIG'),
        ('segmenter_sa_camvid --tokens 4', '--tokens is for layers'),
    ],
)
def test_bad_flags_get_a_message(command, capsys, tmp_path, flags, message):
    with pytest.raises(SystemExit) as stop:
        command(*flags.split())
    assert re.search(message, f'{stop.value}{capsys.readouterr().err}')
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    'capability, asked, chosen',
    [
        ((7, 0), None, 'fp16'),
        ((7, 5), None, 'fp16'),
        ((7, 5), 'fp32', 'fp32'),
        ((8, 0), None, 'bf16'),
        ((12, 0), None, 'bf16'),
        ((9, 0), 'fp16', 'fp16'),
    ],
    ids=str,
)
def test_the_default_dtype_has_fused_attention(capability, asked, chosen):
    with mock.patch(CAPABILITY, return_value=capability) as query:
        assert _choose_dtype(asked, 'cuda:1') == chosen
    query.assert_called_once_with('cuda:1')


def test_bf16_on_an_old_card_gets_a_warning():
    with (
        mock.patch(CAPABILITY, return_value=(7, 5)),
        pytest.warns(UserWarning, match='no fused attention in bf16'),
    ):
        assert _choose_dtype('bf16', 'cuda') == 'bf16'


def test_sliding_windows_are_all_counted(project):
    init_default_scope('mmseg')
    model = Config.fromfile('seg.py').model
    one, six = (
        models._count(model, 'model', (1, 3, *size))[1]
        for size in [(32, 32), (40, 80)]
    )
    assert six == 6 * one
