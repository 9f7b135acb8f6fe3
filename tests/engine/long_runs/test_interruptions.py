"""A run that is killed, stopped, starved of disk, or diverges."""

import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from faults import at_step, send
from helpers import cli, logged
from mmengine.config import Config
from mmengine.hooks import CheckpointHook, IterTimerHook
from mmengine.optim import OptimWrapper
from mmseg.datasets import ADE20KDataset

from mmdicattn.checkpoint.latest import find_latest

LAST = dict(seg='iter_12.pth', cls='epoch_3.pth')
KEEP_ONE = 'default_hooks.checkpoint.max_keep_ckpts=1'
BEST = 'default_hooks.checkpoint.save_best=aAcc'


@pytest.fixture
def resume_and_compare(train, unbroken, tmp_path):
    def check(task, *options, folder='run'):
        ended = train(task, *options, resume=True, folder=folder)
        assert ended.code == 0, ended.output[-3000:]
        ours, theirs = (
            torch.load(root / LAST[task])
            for root in (tmp_path / folder, unbroken / task)
        )
        for part in {'state_dict', 'ema_state_dict'} & theirs.keys():
            torch.testing.assert_close(
                ours[part], theirs[part], rtol=0, atol=0
            )
        return ended.output

    return check


def saved(folder):
    return sorted(path.name for path in folder.glob('*.pth'))


def test_a_kill_loses_nothing_whatever_the_workers(train, resume_and_compare):
    assert train('seg', fault=at_step(7, send(signal.SIGKILL))).code == -9
    output = resume_and_compare('seg', 'train_dataloader.num_workers=0')
    assert 'Resuming at step 4' in output


def test_a_kill_in_the_middle_of_a_save(train, resume_and_compare, tmp_path):
    def die_while_writing():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    ended = train('seg', KEEP_ONE, fault=at_step(8, die_while_writing))
    assert ended.code == -signal.SIGXFSZ
    assert saved(tmp_path / 'run') == ['iter_4.pth']
    assert [*(tmp_path / 'run').glob('.*.partial')]
    resume_and_compare('seg', KEEP_ONE)
    assert not [*(tmp_path / 'run').glob('.*.partial')]
    assert saved(tmp_path / 'run') == ['iter_12.pth']


def test_every_moment_has_an_intact_last_and_one_best(train, tmp_path):
    """A copy before each change to the folder is what a kill would leave."""
    run, busy = tmp_path / 'run', []

    def copy(event, args):
        is_change = event in ('os.rename', 'os.remove') or (
            event == 'open' and 'w' in str(args[1])
        )
        if is_change and not busy and Path(str(args[0])).parent == run:
            busy.append(True)
            moment = tmp_path / f'moment{len(os.listdir(tmp_path)):03}'
            shutil.copytree(run, moment, ignore=shutil.ignore_patterns('2*'))
            if event == 'open':  # The file is cut short.
                (moment / Path(args[0]).name).write_text('')
            busy.clear()

    fault = at_step(5, lambda: sys.addaudithook(copy))
    assert train('seg', KEEP_ONE, BEST, fault=fault).code == 0
    assert len(saved(run)) == 2
    run.rename(tmp_path / 'gone')
    steps, bests = [], set()
    for moment in sorted(tmp_path.glob('moment*')):
        latest = find_latest(str(moment))
        steps.append(torch.load(latest)['meta']['iter'])
        (best,) = moment.glob('best*')
        bests.add(torch.load(best)['meta']['iter'])
    assert steps == sorted(steps) and {*steps} == {4, 8, 12}
    assert len(steps) > 12 and len(bests) > 1


def test_a_full_disk(train, resume_and_compare, tmp_path):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    ended = train('seg', KEEP_ONE, fault=at_step(8, fill))
    assert ended.code == 1 and 'Traceback' not in ended.output
    assert f"Not written: '{tmp_path}/run/iter_8.pth'" in ended.output
    assert not [*(tmp_path / 'run').glob('.*.partial')]
    resume_and_compare('seg', KEEP_ONE)


@pytest.mark.parametrize(
    'task, step, stage',
    [
        ('seg', 6, 'after_train_iter'),
        ('cls', 8, 'after_train_iter'),
        ('cls', 12, 'after_val_iter'),
    ],
    ids=['by steps', 'within an epoch', 'in validation'],
)
def test_sigterm_saves_and_exits(
    task, step, stage, train, resume_and_compare, tmp_path
):
    ended = train(task, fault=at_step(step, send(signal.SIGTERM), stage))
    assert ended.code == 143, ended.output[-3000:]
    latest = find_latest(tmp_path / 'run')
    assert torch.load(latest)['meta']['iter'] == step
    resume_and_compare(task)


def test_ctrl_c_saves_and_exits(train, resume_and_compare):
    ended = train('seg', fault=at_step(6, send(signal.SIGINT)))
    assert ended.code == 130 and 'Traceback' not in ended.output
    assert 'SIGINT: saved step 6' in ended.output
    resume_and_compare('seg')


def test_a_second_ctrl_c_does_not_wait(train, tmp_path):
    def twice():
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)

    assert train('seg', fault=at_step(6, twice)).code != 0
    assert saved(tmp_path / 'run') == ['iter_4.pth']


@pytest.mark.parametrize(
    'task, step, metric', [('seg', 12, 'aAcc'), ('cls', 18, 'accuracy/top1')]
)
def test_a_last_validation_that_was_cut_off_is_run(
    task, step, metric, train, unbroken, tmp_path
):
    best = f'default_hooks.checkpoint.save_best={metric}'
    kill = at_step(step, send(signal.SIGKILL), 'after_val_iter')
    assert train(task, best, fault=kill).code == -9
    assert train(task, best, resume=True).code == 0
    scores = [x[metric] for x in logged(unbroken / task) if metric in x]
    assert [x[metric] for x in logged(tmp_path / 'run')] == scores[-1:]
    (path,) = (tmp_path / 'run').glob('best_*')
    info = torch.load(path)['message_hub']['runtime_info']
    assert info['best_score'] == max(scores)


def test_a_validation_that_the_checkpoint_holds_is_not_repeated(train):
    train('seg', BEST, fault=at_step(5, send(signal.SIGKILL)))
    output = train('seg', BEST, resume=True).output
    assert 'at step 4' in output and output.count('per class results') == 2


@pytest.mark.parametrize('both', [False, True], ids=['one', 'two_left'])
def test_a_best_that_is_newer_than_the_last_stays_the_best(
    both, train, tmp_path
):
    """The run goes on from step 4, and every score after that is worse."""
    run, save = tmp_path / 'run', CheckpointHook._save_best_checkpoint

    def die_after_the_best_of_step_6():
        def scored(hook, runner, metrics):
            if runner.iter == 6:
                shutil.copy(run / 'best_aAcc_iter_4.pth', tmp_path)
                hook._save_checkpoint_with_step = lambda *_: os._exit(9)
            save(hook, runner, dict(aAcc=runner.iter))

        CheckpointHook._save_best_checkpoint = scored

    def score_worse():
        CheckpointHook._save_best_checkpoint = lambda *x: save(
            *x[:2], dict(aAcc=5)
        )

    options = BEST, 'train_cfg.val_interval=2'
    assert train('seg', *options, fault=die_after_the_best_of_step_6).code == 9
    assert saved(run) == ['best_aAcc_iter_6.pth', 'iter_4.pth']
    if both:  # As release 0.1.0 left it.
        shutil.copy(tmp_path / 'best_aAcc_iter_4.pth', run)
    assert train('seg', *options, fault=score_worse, resume=True).code == 0
    assert [x.name for x in run.glob('best*')] == ['best_aAcc_iter_6.pth']


def test_torchs_older_format_resumes(unbroken, resume_and_compare, tmp_path):
    run = shutil.copytree(unbroken / 'seg', tmp_path / 'run')
    for path in run.glob('*.pth'):
        content = torch.load(path)
        torch.save(content, path, _use_new_zipfile_serialization=False)
    os.truncate(run / LAST['seg'], (run / LAST['seg']).stat().st_size - 10)
    output = resume_and_compare('seg')
    assert f'Resuming from {run}/iter_8.pth' in output
    assert output.count('is damaged') == 1


def test_sigterm_kills_again_once_a_training_has_failed(
    project, command, tmp_path, monkeypatch
):
    heard = []
    former = signal.signal(signal.SIGTERM, lambda *_: heard.append(True))
    monkeypatch.setattr(
        IterTimerHook, 'before_train_iter', lambda *_, **k: 1 / 0
    )
    try:
        with pytest.raises(ZeroDivisionError):
            cli(*command('seg', tmp_path))
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, former)
    assert heard


@pytest.mark.parametrize('damage', ['cut', 'changed', 'deleted'])
def test_a_copied_folder_resumes_past_a_damaged_file(
    damage, unbroken, resume_and_compare, tmp_path
):
    last = shutil.copytree(unbroken / 'seg', tmp_path / 'run') / LAST['seg']
    data = bytearray(last.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 200] = b'x' * 200
    last.write_bytes(data if damage == 'changed' else data[:5000])
    if damage == 'deleted':
        last.unlink()
    output = resume_and_compare('seg')
    assert f'Resuming from {tmp_path}/run/iter_8.pth' in output


def test_a_copy_leaves_the_originals_best_alone(train, tmp_path):
    train('seg', BEST, fault=at_step(5, send(signal.SIGKILL)))
    shutil.copytree(tmp_path / 'run', tmp_path / 'copy')
    assert train('seg', BEST, resume=True, folder='copy').code == 0
    assert saved(tmp_path / 'run') == ['best_aAcc_iter_4.pth', 'iter_4.pth']
    assert 'best_aAcc_iter_4.pth' not in saved(tmp_path / 'copy')


@pytest.mark.parametrize('options', [[], ['load_from=seg.pth']], ids=str)
def test_nothing_to_resume_gets_a_warning(options, train, tmp_path):
    (tmp_path / 'run').mkdir()
    shutil.copy('seg.pth', tmp_path / 'run/pretrained.pth')
    ended = train('seg', 'train_cfg.max_iters=1', *options, resume=True)
    assert ended.output.count('WARNING - NOTHING TO RESUME') == 1


def test_a_run_whose_checkpoints_are_all_lost_does_not_restart(
    train, unbroken, tmp_path
):
    for path in shutil.copytree(unbroken / 'seg', tmp_path / 'run').glob(
        '*.pth'
    ):
        path.write_text('')
    ended = train('seg', resume=True)
    assert ended.code == 1 and 'no checkpoint of it is intact' in ended.output


def test_step_100_000_is_reached_without_reading(train, unbroken, tmp_path):
    checkpoint = torch.load(unbroken / 'seg' / 'iter_8.pth')
    checkpoint['meta']['iter'] = 100_000
    (tmp_path / 'run').mkdir()
    torch.save(checkpoint, tmp_path / 'run/iter_100000.pth')

    def note_reads():
        read = ADE20KDataset.__getitem__
        ADE20KDataset.__getitem__ = lambda *x: print('read', x[1]) or read(*x)

    options = 'train_cfg.max_iters=100002', 'train_dataloader.num_workers=0'
    ended = train('seg', *options, fault=note_reads, resume=True)
    reads = [x for x in ended.output.splitlines() if x.startswith('read ')]
    generator = torch.Generator().manual_seed(0)
    for _ in range(25_001):  # 200,000 samples are 25,000 epochs of 8.
        order = torch.randperm(8, generator=generator)
    assert reads[5:9] == [f'read {index}' for index in order[:4]]
    assert len(reads) == 4 + 2 * 5  # And two validations'.
    expected = logged(unbroken / 'seg')
    assert logged(tmp_path / 'run')[1]['lr'] == next(
        row['lr'] for row in expected if row.get('iter') == 9
    )


@pytest.mark.parametrize(
    'step, message',
    [
        (6, 'not finite at step 7: loss is nan'),
        (8, 'The weight backbone.cls_token is not finite'),
    ],
)
def test_a_nan_stops_before_it_is_saved(step, message, train, tmp_path):
    def corrupt_a_gradient():
        take = OptimWrapper.step

        def corrupted(wrapper):
            if wrapper._inner_count == step:
                for group in wrapper.optimizer.param_groups:
                    group['params'][0].grad.fill_(torch.nan)
            take(wrapper)

        OptimWrapper.step = corrupted

    ended = train('seg', KEEP_ONE, fault=corrupt_a_gradient)
    assert ended.code == 1 and message in ended.output
    assert 'at a learning rate of 0.009' in ended.output
    assert saved(tmp_path / 'run') == ['iter_4.pth']


def test_a_lower_rate_holds_after_resuming(train, unbroken, tmp_path):
    (tmp_path / 'run').mkdir()
    shutil.copy(unbroken / 'seg/iter_8.pth', tmp_path / 'run')
    base = Config.fromfile('seg.py').optim_wrapper.optimizer.lr
    train('seg', f'optim_wrapper.optimizer.lr={base / 10}', resume=True)
    ours, theirs = (
        [row['lr'] for row in logged(folder) if row.get('iter', 0) > 8]
        for folder in (tmp_path / 'run', unbroken / 'seg')
    )
    assert ours[0] > 0 and ours == pytest.approx([x / 10 for x in theirs])


def test_a_nan_in_an_input_names_its_file(train):
    def corrupt_an_image():
        read = ADE20KDataset.__getitem__

        def corrupted(dataset, index):
            sample = read(dataset, index)
            gain = torch.nan if index == 3 else 1.0
            return dict(sample, inputs=sample['inputs'] * gain)

        ADE20KDataset.__getitem__ = corrupted

    assert '3.jpg holds NaN' in train('seg', fault=corrupt_an_image).output


def test_a_config_can_drop_an_inherited_hook(project, tmp_path):
    (path := tmp_path / 'a.py').write_text(
        f'_base_ = {str(project / "seg.py")!r}\n'
        "del _base_.default_hooks['finite_loss']"
    )
    hooks = Config.fromfile(path).default_hooks
    assert 'safe_stop' in hooks and 'finite_loss' not in hooks
