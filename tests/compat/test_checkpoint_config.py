"""No text in a checkpoint is run, and no module that it names is imported."""

import sys

import pytest
import torch
from helpers import CONFIGS, cli, stock
from mmengine.config import Config
from mmengine.runner import CheckpointLoader

from mmdicattn.checkpoint.config import checked_config
from mmdicattn.compat.config_text import config_text
from mmdicattn.compat.plain_config import check_plain
from mmdicattn.shipped import find_shipped

CODE = "name = __import__('marks').__name__"
RUNS = dict(
    seg=('mmseg', ['train_cfg.max_iters=41']),
    cls=('mmpretrain', ['train_cfg.max_epochs=9']),
)


@pytest.fixture
def marker(tmp_path, monkeypatch):
    """The file that the module ``marks`` leaves when it is imported."""
    path = tmp_path / 'ran'
    (tmp_path / 'marks.py').write_text(f'open({str(path)!r}, "w").close()')
    monkeypatch.syspath_prepend(tmp_path)
    yield path
    sys.modules.pop('marks', None)


def with_text(task, text, path):
    """Add the text to each place where a checkpoint holds its config."""
    checkpoint = CheckpointLoader.load_checkpoint(f'{task}.pth')
    text = f'{checkpoint["meta"]["cfg"]}\n{text}'
    checkpoint['meta'].update(cfg=text, config=text)
    checkpoint['message_hub']['runtime_info']['cfg'] = text
    torch.save(checkpoint, path)
    return str(path)


@pytest.mark.parametrize('task', RUNS)
def test_the_stock_tools_run_no_text(task, project, marker, tmp_path):
    host, options = RUNS[task]
    path = with_text(task, CODE, tmp_path / 'a.pth')
    flags = '--work-dir', str(tmp_path / 'run'), '--cfg-options', *options
    resume = ['--resume'] if task == 'seg' else ['--resume', path]
    stock(
        'train', f'{task}.py', *resume, *flags, f'load_from={path}', host=host
    )
    stock('test', f'{task}.py', path, *flags, host=host)
    assert (tmp_path / 'run/last_checkpoint').exists()
    assert not marker.exists()


def test_resuming_reads_the_text_as_data(project, marker, tmp_path):
    text = f'{CODE}\ngpu_ids = range(0, 8)'
    path = with_text('seg', text, tmp_path / 'a.pth')
    with pytest.raises(RuntimeError, match='Number of GPUs'):
        cli('train', 'seg.py', '--work-dir', tmp_path, '--resume', path)
    assert not marker.exists()
    Config.fromstring(CODE, '.py')  # A program's own.
    assert marker.exists()


def test_predict_runs_no_text(project, marker, tmp_path):
    path = with_text('seg', CODE, tmp_path / 'b.pth')
    image = 'data/ade/ADEChallengeData2016/images/validation/0.jpg'
    with pytest.raises(SystemExit, match='holds code'):
        cli('predict', path, image, '--out-dir', tmp_path / 'out')
    assert not marker.exists()


@pytest.mark.parametrize(
    'part',
    [
        dict(type='marks'),
        dict(type='marks.Model'),
        dict(type='mmengine.import_modules_from_strings', imports='marks'),
        dict(type='mmengine.load', file='a.pkl'),
        dict(type='mmpretrain.get_model', model='marks.py'),
        dict(type='mmdicattn.__main__'),
        dict(type='RandomResize', resize_type='marks.Resize'),
        dict(type='PatchEmbed', conv_type='marks'),
        dict(type='FCNHead', _scope_='marks'),
        dict(type='HuggingFaceClassifier', trust_remote_code=True),
        dict(type='torchvision/ConvertImageDtype', dtype='float'),
    ],
    ids=lambda part: '-'.join(map(str, part.values())),
)
def test_a_name_that_leads_to_code_is_refused(part, marker):
    with pytest.raises(ValueError, match="a.pth's config holds code"):
        check_plain(dict(model=dict(parts=[part])), 'a.pth')
    assert not marker.exists()


def test_every_shipped_config_is_plain(tmp_path, monkeypatch):
    (tmp_path / 'CrossEntropyLoss').mkdir()  # Python could import it.
    monkeypatch.syspath_prepend(tmp_path)
    for path in CONFIGS.glob('*.py'):
        meta = dict(cfg=config_text(Config.fromfile(path)))
        assert 'model' in checked_config(meta, path.name)


def test_a_checkpoint_cannot_name_a_folder_to_delete(project, tmp_path):
    checkpoint = CheckpointLoader.load_checkpoint('seg.pth')
    checkpoint['message_hub']['runtime_info']['best_ckpt'] = 'notes'
    torch.save(checkpoint, tmp_path / 'a.pth')
    (notes := tmp_path / 'run/notes').mkdir(parents=True)
    cli(
        *('train', 'seg.py', '--work-dir', notes.parent),
        *('--resume', tmp_path / 'a.pth', '--cfg-options'),
        'default_hooks.checkpoint.save_best=aAcc',
    )
    assert notes.is_dir() and [*notes.parent.glob('best_*')]


def test_a_dump_by_statements_is_mmengines_own_text():
    cfg = Config.fromfile(find_shipped('segmenter_dicattn_ade20k'))
    assert config_text(cfg) == cfg.pretty_text
    cfg.model.backbone.embed_dims = 7
    assert config_text(cfg) == cfg.pretty_text
