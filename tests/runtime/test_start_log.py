import warnings
from itertools import takewhile

import pytest
from helpers import cli
from mmengine.hooks import IterTimerHook


def start_of(output):
    lines = output.splitlines()
    return list(
        takewhile(lambda x: '(train)' not in x and '(test)' not in x, lines)
    )


@pytest.mark.parametrize(
    'command, data, batch',
    [
        ('train seg.py', '8 training and 5 validation samples, in 150', 2),
        ('test seg.py seg.pth', '5 validation samples, in 150 classes', 1),
        ('test cls.py cls.pth', '7 validation samples, in 10 classes', 4),
    ],
)
def test_the_screen_has_a_summary_and_the_file_everything(
    command, data, batch, project, tmp_path, capsys
):
    options = 'default_hooks.logger.interval=1', 'train_cfg.val_interval=99'
    cli(*command.split(), '--work-dir', tmp_path, '--cfg-options', *options)
    lines = start_of(capsys.readouterr().out)
    (log,) = tmp_path.glob('*/*.log')
    assert len(lines) <= 8
    for text in 'Device: cpu', data, 'DicAttnViT', f'batch: {batch}', str(log):
        assert text in '\n'.join(lines)
    for text in 'System environment', 'Config:', 'Hooks will be', data:
        assert text in log.read_text()


@pytest.mark.filterwarnings('always:Notice')
def test_many_warnings_do_not_flood_the_screen(
    project, tmp_path, capsys, monkeypatch
):
    def complain(hook, runner):
        for number in range(50):
            runner.logger.warning(f'Problem {number}\nIts details')
            warnings.warn(f'Notice {number}', stacklevel=1)

    monkeypatch.setattr(IterTimerHook, 'before_train', complain)
    options = '--cfg-options', 'train_cfg.max_iters=1'
    cli('train', 'seg.py', '--work-dir', tmp_path, *options)
    screen = '\n'.join(lines := start_of(capsys.readouterr().out))
    assert len(lines) <= 12 and 'Notice' not in screen
    assert 'Problem 0' in screen and 'more warnings in the log' in screen
    log = next(tmp_path.glob('*/*.log')).read_text()
    assert 'Problem 49\nIts details' in log and 'Notice 49' in log


def test_a_resumed_runs_validation_takes_one_line(project, tmp_path, capsys):
    flags = '--work-dir', tmp_path, '--resume', 'work_dirs/seg/iter_20.pth'
    options = 'train_cfg.max_iters=21', 'train_cfg.val_interval=20'
    cli('train', 'seg.py', *flags, '--cfg-options', *options)
    lines = start_of(capsys.readouterr().out)
    assert len(lines) <= 15 and any('mIoU: ' in line for line in lines)
