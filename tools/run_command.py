"""Run ``mmdicattn`` with a Python that has it, activated or not."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[1]


def _python() -> str:
    if find_spec('mmdicattn') and find_spec('mmengine'):
        return sys.executable
    # A clone's .venv, or the environment that a wheel was installed in.
    for folder in (_ROOT / '.venv', *_ROOT.parents):
        if (folder / 'pyvenv.cfg').exists():
            return str(folder / 'bin' / 'python')
    if find_spec('mmengine') is None:
        sys.exit(
            f'mmdicattn or OpenMMLab is not installed. Run `make install` in '
            f'{_ROOT}, or see docs/install.md there.'
        )
    # A clone that is not installed, beside its dependencies.
    paths = filter(None, [str(_ROOT), os.environ.get('PYTHONPATH')])
    os.environ['PYTHONPATH'] = os.pathsep.join(paths)
    return sys.executable


def run(command: str) -> None:
    python = _python()
    os.execv(python, [python, '-m', 'mmdicattn', command, *sys.argv[1:]])
