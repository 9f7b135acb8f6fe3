"""Two trainings in one folder, one after the other or at once."""

import errno
import os
import shutil
import signal

import pytest
import torch
from faults import at_step, forked, send
from helpers import cli, stock, weights
from mmengine.config import Config
from mmengine.hooks import IterTimerHook

SHORT = 'train_cfg.max_iters=4', 'train_dataloader.num_workers=0'
BEST = 'default_hooks.checkpoint.save_best=aAcc'


def contents(folder):
    files = (x for x in folder.iterdir() if x.is_file())
    # The one line that a moved config gains.
    line = f'work_dir = {str(folder)!r}\n'.encode()
    added = line if folder.name.startswith('earlier') else b''
    return {
        x.name: x.read_bytes().removesuffix(added)
        for x in files
        if x.name[0] != '.'
    }


def saved(folder):
    return sorted(path.name for path in folder.glob('*.pth'))


@pytest.fixture
def run(project, unbroken, tmp_path):
    """A folder that holds a finished run."""
    return shutil.copytree(unbroken / 'seg', tmp_path / 'run')


@pytest.mark.parametrize('tool', [cli, stock], ids=['ours', 'stock'])
def test_training_again_moves_the_first_run_aside(tool, run, command):
    shutil.copy(run / 'iter_4.pth', run / 'best_aAcc_iter_4.pth')
    first = contents(run)
    (run / 'pretrained.pth').write_text('not of the run')
    tool(*command('seg', run, *SHORT))
    assert contents(run / 'earlier_run_1') == first
    assert saved(run) == ['iter_4.pth', 'pretrained.pth']
    assert Config.fromfile(run / 'seg.py').train_cfg.max_iters == 4
    log = max(run.glob('*/*.log')).read_text()
    assert f'are now in {run}/earlier_run_1' in log


def test_the_moved_run_resumes_by_its_own_config(run, command, tmp_path):
    _, config, *flags = command('seg', run, *SHORT)
    cli('train', shutil.copy(config, tmp_path / 'other.py'), *flags)
    second, aside = contents(run), run / 'earlier_run_1'
    assert [path.name for path in aside.glob('*.py')] == ['seg.py']
    longer = '--cfg-options', 'train_cfg.max_iters=13'
    cli('train', aside / 'seg.py', '--resume', *longer)
    assert 'iter_13.pth' in saved(aside) and contents(run) == second


def test_the_dumped_config_follows_every_moved_file(run, command):
    start = 'model.init_cfg.type=Pretrained', 'model.init_cfg.checkpoint='
    cli(*command('seg', run, *SHORT, start[0], f'{start[1]}{run}/iter_8.pth'))
    init_cfg = Config.fromfile(run / 'seg.py').model.init_cfg
    assert init_cfg.checkpoint == f'{run}/earlier_run_1/iter_8.pth'


def test_going_back_past_the_best_ends_with_a_best(project, command, tmp_path):
    options = *SHORT, BEST, 'train_cfg.max_iters=12'
    cli(*command('seg', tmp_path, *options))
    checkpoint = torch.load(tmp_path / 'iter_8.pth')
    checkpoint['message_hub']['runtime_info']['best_score'] = 101.0
    torch.save(checkpoint, tmp_path / 'iter_8.pth')
    next(tmp_path.glob('best_*')).unlink()
    flags = ['--resume', tmp_path / 'iter_8.pth']
    cli(*command('seg', tmp_path, *options, flags=flags))
    assert len([*tmp_path.glob('best_*')]) == 1


@pytest.mark.parametrize('code', [errno.ENOLCK, errno.ENOSYS])
def test_without_locks_a_killed_run_resumes_on_another_node(
    code, train, monkeypatch
):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr('fcntl.flock', refuse)
    assert train('seg', fault=at_step(5, send(signal.SIGKILL))).code == -9
    monkeypatch.setattr('socket.gethostname', lambda: 'another-node')
    ended = train('seg', resume=True)
    assert ended.code == 0 and 'cannot be locked' in ended.output


@pytest.mark.parametrize('tool', [cli, stock], ids=['ours', 'stock'])
@pytest.mark.parametrize('how', ['itself', 'link', 'base'])
def test_a_config_is_never_replaced_by_its_dump(
    how, tool, command, project, tmp_path
):
    _, config, *flags = command('seg', tmp_path, *SHORT)
    own = given = shutil.copy(config, tmp_path / 'seg.py')
    if how != 'itself':
        (given := tmp_path / 'other/seg.py').parent.mkdir()
    if how == 'link':
        given.symlink_to(own)
    elif how == 'base':
        given.write_text("_base_ = '../seg.py'")
    tool('train', given, *flags, *['--overwrite'] * (tool is cli))
    tool('test', given, tmp_path / 'iter_4.pth', *flags)
    assert own.read_text() == config.read_text()


def test_a_file_with_the_configs_name_stops_the_run(
    project, command, tmp_path
):
    (own := tmp_path / 'seg.py').write_text('mine = 1')
    (best := tmp_path / 'best_model.pth').write_text('mine too')
    with pytest.raises(SystemExit, match='seg.py.*--overwrite'):
        cli(*command('seg', tmp_path, *SHORT))
    assert own.read_text() == 'mine = 1'
    cli(*command('seg', tmp_path, *SHORT, flags=['--overwrite']))
    assert 'model' in Config.fromfile(own) and best.exists()
    assert 'overwrite' not in own.read_text()


def test_an_edited_dump_is_kept(run, command):
    edited = (run / 'seg.py').read_text() + '# A note.\n'
    (run / 'seg.py').write_text(edited)
    longer = *SHORT, 'train_cfg.max_iters=13'
    cli(*command('seg', run, *longer, flags=['--resume']))
    with pytest.raises(SystemExit, match='seg.py.*--overwrite'):
        cli(*command('seg', run, *SHORT))
    assert (run / 'seg.py').read_text() == edited
    assert 'iter_13.pth' in saved(run)


def test_our_command_guards_a_config_without_the_hook(run):
    cfg = Config.fromfile(run / 'seg.py')
    del cfg.default_hooks['work_dir_guard']
    cfg.dump(run / 'seg.py')
    first = contents(run)
    cli('train', run / 'seg.py', '--work-dir', run, '--cfg-options', *SHORT)
    assert contents(run / 'earlier_run_1') == first


def test_a_second_run_that_dies_early_is_not_the_first(run, train):
    first = contents(run)
    assert train('seg', fault=at_step(1, send(signal.SIGKILL))).code == -9
    ended = train('seg', *SHORT, resume=True)
    assert ended.code == 0 and 'NOTHING TO RESUME' in ended.output
    assert contents(run / 'earlier_run_1') == first


def test_starting_weights_may_lie_in_the_folder(run, command, unbroken):
    options = f'load_from={run}/iter_12.pth', 'optim_wrapper.optimizer.lr=0'
    cli(*command('seg', run, *SHORT, *options))
    moved = Config.fromfile(run / 'seg.py').load_from
    assert moved == f'{run}/earlier_run_1/iter_12.pth'
    for path in moved, run / 'iter_4.pth':
        torch.testing.assert_close(
            weights(path), weights(unbroken / 'seg/iter_12.pth')
        )


@pytest.mark.parametrize('inside', [True, False], ids=['own', 'another'])
def test_resuming_from_an_earlier_step_keeps_the_later_ones(
    inside, run, command, unbroken, tmp_path
):
    first = contents(run)
    source = (run if inside else unbroken / 'seg') / 'iter_4.pth'
    args = command('seg', run, flags=['--resume', source])
    forked(tmp_path / 'output', at_step(5, send(signal.SIGKILL)), *args)
    assert contents(run / 'earlier_run_1') == first
    assert saved(run) == (['iter_4.pth'] if inside else [])
    if inside:
        assert (run / 'last_checkpoint').read_text() == str(source)


def test_resuming_from_the_latest_by_name_moves_nothing(run, command):
    flags = ['--resume', run / 'iter_12.pth']
    cli(*command('seg', run, *SHORT, 'train_cfg.max_iters=13', flags=flags))
    assert 'iter_13.pth' in saved(run) and not [*run.glob('earlier*')]


def test_checkpoints_of_other_names_and_folders_are_kept(
    project, command, tmp_path
):
    options = [
        f'default_hooks.checkpoint.out_dir={tmp_path}/disk',
        'default_hooks.checkpoint.filename_tmpl=step-{}.pt',
    ]
    for _ in range(3):
        cli(*command('seg', tmp_path / 'run', *SHORT, *options, BEST))
    for folder in (
        'disk/run',
        'disk/run/earlier_run_1',
        'disk/run/earlier_run_2',
    ):
        names = {path.name for path in (tmp_path / folder).glob('*.pt')}
        assert names == {'step-4.pt', 'best_aAcc_step-4.pt'}
    pointer = (tmp_path / 'run/earlier_run_2/last_checkpoint').read_text()
    assert pointer == f'{tmp_path}/disk/run/earlier_run_2/step-4.pt'


def test_a_running_training_refuses_a_second_but_not_a_test(
    project, command, tmp_path, monkeypatch
):
    run, results = tmp_path / 'run', []
    _, config, *flags = command('seg', run, *SHORT, 'train_cfg.max_iters=5')
    test = 'test', config, run / 'iter_4.pth', *flags

    def start_others():
        def undo():
            IterTimerHook.after_train_iter = original

        def with_stock_tool(*args):
            return lambda: (undo(), stock(*args), os._exit(0))

        before, output = contents(run), tmp_path / 'output'
        second = command('seg', run, *SHORT)
        results.append(forked(output, undo, *second))
        results.append(forked(output, undo, *second, '--resume'))
        results.append(forked(output, with_stock_tool(*second)))
        results.append(forked(output, with_stock_tool(*test)))
        results.append(forked(output, undo, *test))
        assert before.items() <= contents(run).items()

    original = IterTimerHook.after_train_iter
    monkeypatch.setattr(IterTimerHook, 'after_train_iter', original)
    at_step(5, start_others)()
    cli('train', config, *flags)
    assert [ended.code for ended in results] == [1, 1, 1, 0, 0]
    for ended in results[:3]:
        assert f'Another training is running in {run}' in ended.output
    assert 'Traceback' not in results[0].output


def test_a_program_can_train_again_after_an_exception(
    project, command, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(IterTimerHook, 'before_train_iter', None)
        with pytest.raises(TypeError) as kept:  # It holds the first Runner.
            cli(*command('seg', tmp_path, *SHORT))
    cli(*command('seg', tmp_path, *SHORT))
    assert kept.traceback and saved(tmp_path) == ['iter_4.pth']
