"""What a release wrote still loads in full, and gives the same results."""

import io
import json
import lzma
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, logged
from PIL import Image
from release import project
from release.models import MODELS, output
from release.project import FINAL, FOLDER, RELEASES, REPRODUCE, ROW, TRAINED
from torch.testing import assert_close

from mmdicattn import migration
from mmdicattn.workflows.test import test as score

FIRST = RELEASES[0]  # Its files name modules that have moved since.
PICKLES = sorted(FOLDER.glob('*/pickles/*.pt.xz'))
EXPECTED = {
    release: json.loads((FOLDER / release / 'expected.json').read_text())
    for release in RELEASES
}
TRAININGS = [
    (release, name)
    for release in RELEASES
    for name in TRAINED
    if f'{name} scores' in EXPECTED[release]
]
CONVERTED = 'work_dirs/converted/config.py'
TWO_STEPS = [
    '--cfg-options',
    *project.NO_WORKERS,
    'train_cfg.max_iters=2',
    'default_hooks.logger.interval=1',
]
every_pickle = pytest.mark.parametrize(
    'path', PICKLES, ids=lambda path: f'{path.parts[-3]} {path.name}'
)


def stored_with(result):
    """Run a test on the project of each release that measured this."""
    releases = [x for x in RELEASES if result in EXPECTED[x]]
    assert releases
    return pytest.mark.parametrize('expected', releases, indirect=True)


def unpickle(path):
    content = io.BytesIO(lzma.decompress(path.read_bytes()))
    if path.parts[-3] == FIRST:
        stored = torch.load(content, pickle_module=migration)
    else:
        stored = torch.load(content, weights_only=False)
    return stored, *MODELS[path.name.removesuffix('.pt.xz')]


def assert_same(actual, expected):
    actual, expected = torch.as_tensor(actual), torch.as_tensor(expected)
    assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max())


@every_pickle
def test_a_pickled_model_infers_trains_and_saves(path):
    stored, _, inputs = unpickle(path)
    model = stored['model']
    with torch.no_grad():
        assert_same(output(model, inputs), stored['output'])
    model.train()
    output(model, inputs).square().sum().backward()
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    assert 0 < sum(gradient.norm() for gradient in gradients) < torch.inf
    assert set(stored['state']) <= set(model.state_dict())
    assert repr(model)

    # Saved again, it needs no migration.
    torch.save(unpickle(path)[0]['model'], file := io.BytesIO())
    again = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    with torch.no_grad():
        assert_same(output(again, inputs), stored['output'])


@pytest.mark.parametrize(
    'old',
    [
        'engine._distill.DistillHook',
        'engine._incoherence.IncoherenceHook',
        'models._replace._timm_swin.DicAttnSwinBlock',
        'peers._tiled.TiledAttention',
    ],
)
def test_the_migration_finds_the_classes_that_no_pickle_here_holds(old):
    module, _, name = old.rpartition('.')
    # This is how a pickle names a class.
    data = pickle.GLOBAL + f'mmdicattn.{module}\n{name}\n.'.encode()
    assert migration.load(io.BytesIO(data)).__name__ == name


def test_the_migration_reads_torchs_older_format():
    layer, file = torch.nn.Linear(2, 2), io.BytesIO()
    torch.save(layer, file, _use_new_zipfile_serialization=False)
    again = torch.load(io.BytesIO(file.getvalue()), pickle_module=migration)
    assert again.weight.equal(layer.weight)


@every_pickle
def test_a_state_dict_loads_into_a_new_model(path):
    stored, build, inputs = unpickle(path)
    model = build()
    model.load_state_dict(stored['state'])
    model.eval()
    with torch.no_grad():
        assert_same(output(model, inputs), stored['output'])


@pytest.fixture
def expected(request, tmp_path, monkeypatch):
    """Work in a copy of a release's project, and return its results then."""
    archive = FOLDER / request.param / 'project.tar.xz'
    shutil.unpack_archive(archive, tmp_path, filter='data')
    monkeypatch.chdir(tmp_path)
    # The work folder of `reproduce` stays as it is, since it may be moved.
    for path in *Path().glob('*.py'), *Path().glob('work_dirs/*/*.py'):
        text = path.read_text().replace(project.HOME, Path.cwd().as_posix())
        path.write_text(text)
    return EXPECTED[request.param]


@pytest.mark.parametrize('expected, name', TRAININGS, indirect=['expected'])
def test_a_config_scores_its_checkpoint_as_before(expected, name):
    found, old = project.scores(*TRAINED[name]), expected[f'{name} scores']
    assert {key: found[key] for key in old} == pytest.approx(old, abs=0.1)
    # A generated config and its dump describe one model.
    old = expected.get(name) or expected[name.replace('generated', 'dumped')]
    assert_same(project.features(*TRAINED[name]), old)


@pytest.mark.parametrize(
    'expected, name',
    [x for x in TRAININGS if 'slim weights' not in x],
    indirect=['expected'],
)
def test_a_config_trains(expected, name):
    config, _, options = TRAINED[name]
    cli('train', config, '--work-dir=again', *TWO_STEPS, *options)
    assert logged('again')[1]['loss'] > 0


@stored_with('dumped segmenter')
@pytest.mark.parametrize('config', [[], ['work_dirs/seg/seg.py']], ids=len)
def test_a_checkpoint_predicts_with_or_without_a_config(expected, config):
    cli('predict', *config, 'work_dirs/seg/last.pth', 'data/CamVid/test/7.png')
    found = np.array(Image.open('predictions/labels/7.png'))
    assert (found == Image.open('data/CamVid/testannot/7.png')).all()


@stored_with('onnx labels')
@pytest.mark.parametrize(
    'model', ['pyramid.onnx', 'work_dirs/pyramid/interrupted.pth']
)
def test_an_onnx_file_and_its_checkpoint_predict_as_before(expected, model):
    found, old = project.labels(model), expected['onnx labels']
    assert np.min(old) > 0  # Each image has each class.
    np.testing.assert_allclose(found, old, atol=2)


@stored_with('resumed pyramid')
def test_an_interrupted_training_resumes_to_the_same_weights(expected):
    cli(*project.PYRAMID)
    folder = project.PYRAMID_FOLDER
    steps = [row['step'] for row in logged(folder) if 'loss' in row]
    assert steps == [118, 119, 120]
    found = project.features('pyramid.py', folder / 'iter_120.pth')
    assert_same(found, expected['resumed pyramid'])
    assert len(list(folder.glob('best_*.pth'))) == 1


@stored_with('converted')
def test_converted_weights_load_and_fine_tune(expected):
    assert_same(project.features(CONVERTED), expected['converted'])
    cli('train', CONVERTED, '--work-dir=tuned', '--no-validate', *TWO_STEPS)
    assert logged('tuned')[0]['loss_distill'] > 0


@stored_with('reproduced')
def test_reproduce_resumes_where_it_stopped(expected):
    searches = {p: p.read_text() for p in ROW.glob('*/*.record.json')}
    assert len(searches) == 2
    cli(*REPRODUCE)
    assert searches == {path: path.read_text() for path in searches}
    assert list(ROW.glob('*/output.log')) == [FINAL / 'output.log']
    assert 'Resuming at step 8' in (FINAL / 'output.log').read_text()

    found = project.features(FINAL / 'run.py', FINAL / 'epoch_2.pth')
    assert_same(found, expected['reproduced'])
    record = json.loads((FINAL / 'final.record.json').read_text())
    old = expected['reproduced scores']
    assert record['result'] == pytest.approx(old, abs=0.1)


@stored_with('reproduced')
def test_the_config_of_a_reproduced_run_still_scores(expected):
    text = (FINAL / 'run.py').read_text()
    found = project.scores(FINAL / 'run.py', FINAL / 'epoch_1.pth')
    assert found == pytest.approx(expected['interrupted scores'], abs=0.1)
    assert (FINAL / 'run.py').read_text() == text


@stored_with('reproduced')
def test_the_config_in_a_reproduced_checkpoint_still_scores(expected):
    found = score(None, FINAL / 'epoch_1.pth', work_dir='scored')
    old = expected['interrupted scores']
    assert {key: found[key] for key in old} == pytest.approx(old, abs=0.1)


@pytest.mark.parametrize('expected', [FIRST], indirect=True)
@pytest.mark.parametrize('finished', [True, False])
@pytest.mark.parametrize(
    'change',
    [
        '--amp',
        'model.backbone.num_layers=2',
        'optim_wrapper.optimizer.weight_decay=0.1',
        'train_cfg.max_epochs=3',
        'train_dataloader.batch_size=4',
        'train_dataloader.dataset.split=test',
    ],
)
def test_reproduce_refuses_another_recipe(expected, change, finished):
    for folder in list(ROW.glob('*/')):
        if folder.is_dir() and (folder == FINAL) == finished:
            shutil.rmtree(folder)
    name = change.partition('=')[0].split('.')[-1].lstrip('-')
    with pytest.raises(SystemExit, match=f'another config.*{name} was'):
        cli(*REPRODUCE, change)
