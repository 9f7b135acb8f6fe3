"""A job whose terminal closes, or sends Ctrl-C."""

import os
import pty
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import cli, free_port

# It holds the run in its third step until the test lets it go on.
HOOK = """
import os, time
from pathlib import Path
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module(force=True)
class Hold(Hook):
    def after_train_iter(self, runner, **_):
        if runner.iter == 2:
            Path(runner.work_dir, f'held{runner.rank}').touch()
            while not Path(runner.work_dir, 'go').exists():
                time.sleep(0.05)
            print('A hook may write to the terminal.', flush=True)
"""


def start_in_terminal(arguments, prepare):
    """Return the id of a fork that leads a new terminal's session, and it."""
    child, terminal = pty.fork()
    if child:
        return child, terminal
    code = 1
    try:
        sys.stdout, sys.stderr = (open(x, 'w', 1) for x in (1, 2))  # noqa: SIM115
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        prepare()
        cli(*arguments)
        code = 0
    except SystemExit as stop:
        print(stop.code, file=sys.stderr) if type(stop.code) is str else None
        code = stop.code if type(stop.code) is int else 1
    finally:
        os._exit(code)


def read_until(terminal, is_done):
    os.set_blocking(terminal, False)
    shown = b''
    for _ in range(8000):
        with suppress(BlockingIOError):
            shown += os.read(terminal, 2**16)
        if is_done():
            return shown.decode()
        time.sleep(0.05)
    raise TimeoutError(shown.decode())


@pytest.mark.parametrize(
    'processes, event, code, saved',
    [
        (2, 'nohup', 0, 'iter_12.pth'),
        (2, 'close', 129, 'interrupted.pth'),
        (2, 'ctrl-c', 130, 'interrupted.pth'),
        (1, 'nohup', 0, 'iter_12.pth'),
        (1, 'close', 129, 'interrupted.pth'),
    ],
)
def test_terminal(project, command, tmp_path, processes, event, code, saved):
    (tmp_path / 'hold.py').write_text(HOOK)
    folder = tmp_path / 'run'
    _, config, *flags = command('seg', folder)
    (ours := tmp_path / 'ours.py').write_text(
        f'_base_ = [{str(config)!r}]\n'
        "custom_imports = dict(imports=['mmdicattn.seg', 'hold'])\n"
        "custom_hooks = [dict(type='Hold')]"
    )

    def prepare():
        sys.path.append(str(tmp_path))
        os.environ.update(PORT=str(free_port()))
        del os.environ[
            'OMP_NUM_THREADS'
        ]  # torchrun announces that it sets it.
        if event == 'nohup':
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            output = os.open(tmp_path / 'nohup.out', os.O_CREAT | os.O_WRONLY)
            os.dup2(output, 1), os.dup2(output, 2)
            os.open(os.ctermid(), os.O_RDWR)  # Its shell would keep it open.

    launch = ['--nproc', processes] if processes > 1 else []
    child, terminal = start_in_terminal(
        ['train', ours, *launch, *flags], prepare
    )
    try:
        shown = read_until(
            terminal, lambda: len([*folder.glob('held*')]) == processes
        )
        if event == 'ctrl-c':
            os.write(terminal, b'\x03')
        else:
            os.close(terminal)
            os.killpg(child, signal.SIGHUP)  # As a shell does to its jobs.
        time.sleep(0.5)
    finally:
        Path(folder, 'go').touch()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == code
    assert Path((folder / 'last_checkpoint').read_text()).name == saved
    assert (folder / saved).exists()
    assert 'OMP_NUM_THREADS environment' not in shown
