import json
import os
import shutil
from base64 import b64decode
from html.parser import HTMLParser
from io import BytesIO

import pytest
import torch
from helpers import COLOURS, cli, weights
from PIL import Image

from mmdicattn import SelfAttention
from mmdicattn.workflows.inspect import inspect

SCENES = 'data/ade/ADEChallengeData2016/images/validation'
MARKUP = '<b id="x">&amp; {{ 7*7 }} $\\oops$'


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.text, self.attributes = '', []
        self.feed((folder / 'index.html').read_text('utf-8'))

    def handle_starttag(self, tag, attributes):
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def out(project, tmp_path):
    return tmp_path / 'out'


def run_command(out, *args):
    cli('inspect', *args, '--out-dir', out)
    return Page(out)


@pytest.fixture
def baseline(project, tmp_path):
    """The segmenter, with self-attention in its second block."""
    state = weights('seg.pth')
    kept = {
        k: v for k, v in state.items() if 'backbone.layers.1.attn' not in k
    }
    new = SelfAttention(16).state_dict(prefix='backbone.layers.1.attn.')
    torch.save(kept | new, tmp_path / 'mixed.pth')
    kinds = [dict(type=f'mmdicattn.{x}') for x in ('DicAttn', 'SelfAttention')]
    (tmp_path / 'mixed.py').write_text(
        f'_base_ = [{str(project / "seg.py")!r}]\n'
        f'model = dict(backbone=dict(attn_cfg={kinds}))'
    )
    return tmp_path / 'mixed.py', tmp_path / 'mixed.pth'


def test_the_page_holds_its_pictures_and_a_baselines(out, baseline):
    flags = '--baseline', *baseline, '--num-shown', 1
    page = run_command(out, 'seg.py', 'seg.pth', SCENES, *flags)
    assert sorted(file.name for file in out.glob('[!.]*')) == [
        'atoms_layers.0.png',
        'atoms_layers.1.png',
        'blocks.png',
        'figures.json',
        'image1_blocks.png',
        'image1_classes.png',
        'index.html',
    ]
    sources = [v for name, v in page.attributes if name in ('src', 'href')]
    assert len(sources) > 2 * 16
    for source in sources:
        data = source.removeprefix('data:image/webp;base64,')
        Image.open(BytesIO(b64decode(data, validate=True))).load()
    assert 'Baseline: layers.1, self-attention' in page.text
    assert '0.jpg' in page.text and '1.jpg' not in page.text
    assert page.text.count('16 of\n  16 atoms') == 2
    for block in json.loads((out / 'figures.json').read_text()):
        assert f'{block["zero_codes"]:.1%}' in page.text
        served = [x for a in block['atoms'] for x in a['classes_by_weight']]
        assert {x['class'] for x in served} == {'wall', 'building', 'sky'}


def test_the_function_returns_the_figures_that_it_writes(out):
    model = 'seg.py', 'seg.pth', f'{SCENES}/0.jpg', out
    with pytest.raises(ValueError, match='num_atoms must be a positive'):
        inspect(*model, num_atoms=0)
    figures = inspect(*model, num_atoms=1)
    blocks = json.loads((out / 'figures.json').read_text())
    assert list(figures) == ['layers.0', 'layers.1']
    for block in blocks:
        error = figures[block['block']]['reconstruction_error']
        assert round(error, 6) == block['reconstruction_error']


def test_self_attention_blocks_have_sizes_but_no_atoms(out, baseline):
    page = run_command(out, *baseline, f'{SCENES}/0.jpg', '--num-atoms', 3)
    _, kept = json.loads((out / 'figures.json').read_text())
    assert kept['output_size'] > 0
    assert kept['atoms'] == [] and 'coherence' not in kept
    assert page.text.count('Atom ') == 3


def test_names_stay_text_and_a_bad_file_stops_nothing(out, tmp_path):
    folder = tmp_path / 'in'
    folder.mkdir()
    for name in f'{MARKUP}.png', os.fsdecode(b'\xff.png'):
        Image.new('RGB', (50, 37), tuple(COLOURS[0])).save(folder / name)
    (folder / '0<i>.png').touch()
    meta = dict(dataset_meta=dict(classes=[f'class {MARKUP}\n'] * 10))
    checkpoint = tmp_path / '<u>.pth'
    torch.save(dict(state_dict=weights('cls.pth'), meta=meta), checkpoint)
    with pytest.raises(SystemExit, match='not readable images: .*0<i>.png'):
        run_command(out, 'cls.py', checkpoint, folder)
    page = Page(out)
    for text in f'{MARKUP}.png', f'class {MARKUP}', '0<i>.png', '<u>.pth':
        assert text in page.text
    assert ('alt', f'class {MARKUP}\n') in page.attributes
    assert ('id', 'x') not in page.attributes
    shown = Image.open(out / 'image1_classes.png').getpixel((60, 80))
    assert shown == tuple(COLOURS[0])


def test_its_own_pictures_are_not_read_or_written_over(project, tmp_path):
    shutil.copy(f'{SCENES}/0.jpg', tmp_path)
    (tmp_path / 'out').mkdir()
    shutil.copy(f'{SCENES}/1.jpg', tmp_path / 'out/blocks.png')
    page = run_command(
        tmp_path / 'out', 'cls.py', 'cls.pth', tmp_path, '--overwrite'
    )
    assert 'measured on 1\n' in page.text
    with pytest.raises(SystemExit, match='would mix outputs'):
        run_command(tmp_path, 'cls.py', 'cls.pth', tmp_path / '0.jpg')


def test_refusals_name_the_cause_and_write_nothing(out, tmp_path):
    def refused(message, *args):
        with pytest.raises(SystemExit, match=message):
            run_command(out, *args)
        assert not out.exists()

    seg, state = ('seg.py', 'seg.pth', SCENES), weights('seg.pth')
    refused(
        'its --baseline for classif', *seg, '--baseline', 'cls.py', 'cls.pth'
    )
    other = tmp_path / 'other.pth'
    meta = dict(dataset_meta=dict(classes=['a', 'b']))
    torch.save(dict(state_dict=state, meta=meta), other)
    refused('other classes', *seg, '--baseline', 'seg.py', other)
    for key in list(state):
        if key.startswith('backbone.') and ('.attn.' in key or 'ln1' in key):
            del state[key]
    torch.save(state, other)
    bare = 'model.backbone.attn_cfg=None', 'model.backbone.final_norm=False'
    refused('nothing to', 'seg.py', other, SCENES, '--cfg-options', *bare)
    (tmp_path / 'empty.png').touch()
    refused('not readable', *seg[:2], tmp_path / 'empty.png')
