"""A shrunk ADE20K config under --amp: on CUDA with --gpu, else on the CPU."""

import json

import pytest
import torch
from helpers import (
    SEGMENTER,
    TOOLS,
    assert_near,
    cli,
    logged,
    run,
    weights,
    write_ade20k,
    write_config,
)
from torch.nn.modules.module import register_module_forward_hook

from mmdicattn import DicAttn

# At a smaller batch, the score would depend on the device's rounding.
OPTIONS = (
    'default_hooks.checkpoint.interval=36',
    'train_dataloader.batch_size=8',
)
TRAIN = '--amp', '--cfg-options', *OPTIONS
RESUME = '--resume', 'unbroken/iter_36.pth'


@pytest.fixture
def device(request):
    """As the suite's own fixture, but these tests need no Triton."""
    return 'cuda' if request.config.getoption('gpu') else 'cpu'


@pytest.fixture(autouse=True)
def small_project(tmp_path, monkeypatch):
    write_ade20k(tmp_path / 'data/ade/ADEChallengeData2016')
    write_config(tmp_path / 'seg.py', 'segmenter_dicattn_ade20k.py', SEGMENTER)
    monkeypatch.chdir(tmp_path)


def last_updates(work_dir):
    """Return what steps 37 to 40 added to the weights, as one vector."""
    start, end = map(
        weights, ['unbroken/iter_36.pth', f'{work_dir}/iter_40.pth']
    )
    names = [name for name in start if start[name].is_floating_point()]
    return torch.cat([(end[name] - start[name]).flatten() for name in names])


def check_runs(tmp_path):
    """Compare the two runs, and test the second in this process."""
    # A GPU's sums are not in a fixed order, so the runs are not equal.
    assert_near(
        'updates', last_updates('resumed'), last_updates('unbroken'), 0.2
    )
    out = '--out', 'scores.json', '--out-item', 'metrics'
    cli('test', 'seg.py', 'resumed/iter_40.pth', '--amp', *out)
    score = json.loads((tmp_path / 'scores.json').read_text())['mIoU']
    assert score > 70
    assert score == pytest.approx(logged('resumed')[-1]['mIoU'], abs=2)


def test_trains_resumes_and_tests(device, tmp_path):
    seen = set()

    def note(module, inputs, output):
        if isinstance(module, DicAttn) and module.training:
            seen.add((output.device.type, output.dtype))

    with register_module_forward_hook(note):
        cli('train', 'seg.py', '--work-dir', 'unbroken', *TRAIN)
        cli('train', 'seg.py', '--work-dir', 'resumed', *RESUME, *TRAIN)
    half = torch.float16 if device == 'cuda' else torch.bfloat16
    assert seen == {(device, half)}
    check_runs(tmp_path)


def test_trains_and_resumes_over_nccl(device, tmp_path):
    if device != 'cuda' or torch.cuda.device_count() < 2:
        pytest.skip('NCCL needs --gpu and two cards')
    launch = TOOLS / 'dist_train.sh', 'seg.py', 2, '--work-dir'
    logs = dict(NCCL_DEBUG='INFO', NCCL_DEBUG_FILE=tmp_path / 'nccl.%p.log')
    run(*launch, 'unbroken', *TRAIN, **logs)
    run(*launch, 'resumed', *RESUME, *TRAIN)
    check_runs(tmp_path)
    assert any(tmp_path.glob('nccl.*.log')), 'NCCL was never started.'
