"""The order of flags, and which errors are blamed on the user."""

import sys

import pytest
from helpers import cli, run
from mmengine.registry import MODELS
from torch import nn

from mmdicattn import DicAttnViT
from mmdicattn.cli import _parse, _parser
from mmdicattn.runtime.errors import explain


@pytest.mark.parametrize(
    'command, arguments, flags',
    [
        ('predict', 'm.pth photos', '--device cpu'),
        ('predict', 'c.py m.pth photos', '--cfg-options a=1 b=[2,3]'),
        ('inspect', 'c.py m.pth photos', '--baseline d.py n.pth'),
        ('train', 'c.py', '--resume'),
        ('train', 'segmenter_dicattn_ade20k', '--resume'),
        ('train', 'c.py', '--resume m.pth'),
        ('train', 'c.py', '--amp --cfg-options a=1'),
        ('test', 'c.py m.pth', '--cfg-options a=1 --tta'),
        ('attack', 'c.py m.pth', '--cfg-options a=1'),
        ('export', 'c.py m.pth', '--size 64'),
        ('check-data', 'c.py', '--cfg-options a=1'),
        ('convert', 'vit', '--keep 0 1'),
        ('convert', 'vit', '--layer-args local=False'),
        ('benchmark', 'c.py', '--size 64 32x48'),
        ('reproduce', 'camvid', '--rows a b --lrs 1e-3 1e-4'),
        ('new-config', 'images masks', '--out c.py'),
    ],
)
def test_flags_parse_in_any_place(command, arguments, flags):
    arguments, flags = arguments.split(), flags.split()
    usual = _parser(command).parse_args(arguments + flags)
    for place in range(len(arguments) + 1):
        words = arguments[:place] + flags + arguments[place:]
        assert _parse(_parser(command), words) == usual


@pytest.mark.parametrize(
    'command, message',
    [
        ('', 'required: command'),
        ('trian c.py', "invalid choice: 'trian'"),
        ('train c.py --cfg-options lr', "expected KEY=VALUE, got 'lr'"),
        ('predict c.py photos', 'Expected [CONFIG] CHECKPOINT INPUT'),
        ('predict m.pth a.png b.png', 'got m.pth a.png b.png'),
        ('predict a.pth b.pth c.pth photos', 'one checkpoint, and got'),
    ],
)
def test_a_wrong_command_line_is_explained(capsys, command, message):
    with pytest.raises(SystemExit) as stop:
        cli(*command.split())
    assert message in f'{stop.value}{capsys.readouterr().err}'


@pytest.mark.parametrize(
    'key',
    [
        'model.decode_head',
        'train_dataloader',
        'train_cfg',
        'optim_wrapper.optimizer',
        'log_processor',
        'randomness',
        'env_cfg.mp_cfg',
    ],
)
def test_an_unknown_key_is_blamed_on_the_config(project, tmp_path, key):
    flags = ['--work-dir', tmp_path, '--cfg-options', f'{key}.typo=1']
    with pytest.raises(SystemExit, match="Unknown option: .*'typo'"):
        cli('train', 'seg.py', *flags)


def test_a_bug_in_forward_gets_its_traceback(project, tmp_path, monkeypatch):
    monkeypatch.setattr(DicAttnViT, 'forward', lambda _, x: nn.ReLU()(typo=x))
    with pytest.raises(TypeError, match="keyword argument 'typo'"):
        cli('train', 'seg.py', '--work-dir', tmp_path)


def test_a_bug_in_a_constructor_is_not_blamed_on_the_config():
    def faulty(width):
        return nn.Linear(width, width, typo=True)

    with pytest.raises(TypeError, match="keyword argument 'typo'") as caught:
        MODELS.build(dict(type=faulty, width=2))
    assert explain(caught.value) is None


def test_a_flag_shows_the_traceback_of_a_mistake():
    with pytest.raises(FileNotFoundError, match='no config file gone.py'):
        cli('train', '--traceback', 'gone.py')


def test_help_imports_no_large_library():
    script = (
        'import sys; from mmdicattn import cli\n'
        'for name in cli._COMMANDS: cli._parser(name).format_help()\n'
        "assert not {'cv2', 'mmengine', 'numpy', 'torch'} & {*sys.modules}"
    )
    run(sys.executable, '-c', script)


@pytest.mark.parametrize('name', ['mmengine', 'mmseg'])
def test_a_missing_stack_names_its_extra(name):
    assert "'.[lite]'" in explain(ModuleNotFoundError(name=name))
