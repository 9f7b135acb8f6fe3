"""``mmdicattn.load``, and the record of what a model expects."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import COLOURS, cli
from PIL import Image

import mmdicattn
from mmdicattn.checkpoint import reading
from mmdicattn.inference.spec import ModelSpec
from mmdicattn.runtime.config import load_config
from mmdicattn.shipped import SHIPPED
from mmdicattn.workflows.predict import predict
from mmdicattn.workflows.test import test as score

ADE = Path('data/ade/ADEChallengeData2016')
IMAGE = ADE / 'images/validation/0.jpg'


def test_any_kind_of_image_gives_the_labels_of_predict(project, tmp_path):
    (row,) = predict('seg.pth', IMAGE, out_dir=tmp_path)
    expected, model = Image.open(row['labels']), mmdicattn.load('seg.pth')
    assert model.classes[:2] == ['wall', 'building']
    assert len(np.unique(expected)) > 2
    picture = Image.open(IMAGE)
    rgb = np.asarray(picture)
    for image in IMAGE, str(IMAGE), picture, picture.convert('RGBA'), rgb:
        assert np.array_equal(model(image), expected)
    assert np.array_equal(predict('seg.pth', rgb)[0]['labels'], expected)
    assert not np.array_equal(model(rgb[..., ::-1]), expected)


def test_a_classifier_gives_a_label_and_scores(project):
    model = mmdicattn.load('cls.pth')
    images = [np.full((32, 32, 3), colour, np.uint8) for colour in COLOURS]
    assert [*map(model, images)] == [0, 1, 2]
    assert model.scores(images[0]).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    'image, message',
    [
        (np.zeros((3, 32, 32), 'u1'), 'has 32 bands'),
        (np.zeros((32, 32, 3), 'f4'), 'floating-point'),
        (np.full((32, 32, 3), 9), 'int64 values .* convert it to uint8'),
        (np.zeros((1, 32, 32, 3), 'u1'), r'of shape \(height, width, bands\)'),
        (np.zeros((0, 32, 3), 'u1'), r'of shape \(height, width, bands\)'),
        (torch.zeros(3, 32, 32), 'an array, a PIL image or a path, got a Te'),
    ],
)
def test_another_array_is_refused(project, image, message):
    with pytest.raises(ValueError, match=message):
        mmdicattn.load('seg.pth')(image)


def test_a_prediction_reads_the_checkpoint_once(project, tmp_path):
    loader, read = reading.CheckpointLoader, 'load_checkpoint'
    with mock.patch.object(loader, read, wraps=loader.load_checkpoint) as load:
        cli('predict', 'seg.pth', IMAGE, '--out-dir', tmp_path)
    assert load.call_count == 1


@pytest.mark.parametrize('name', ['seg.pth', 'cls.pth'])
def test_a_checkpoint_without_a_spec_gets_the_same_one(project, name):
    meta = reading.read_checkpoint(name)['meta']
    stored = meta['mmdicattn'].pop('spec')
    made = ModelSpec.from_checkpoint(meta).to_json()
    assert json.loads(made) == json.loads(stored)


def test_the_spec_of_any_shipped_config_survives_its_json():
    for path in sorted(SHIPPED.glob('*_dicattn_*.py'))[::3]:
        text = ModelSpec.from_config(load_config(str(path))).to_json()
        assert ModelSpec.from_json(text).to_json() == text


def test_a_config_with_another_normalisation_is_refused(project, tmp_path):
    options = {'model.data_preprocessor.bgr_to_rgb': False}
    with pytest.raises(ValueError, match='trained with .* in RGB, .* in BGR'):
        mmdicattn.load('seg.pth', 'seg.py', cfg_options=options)
    with pytest.raises(ValueError, match='trained with .* in RGB, .* in BGR'):
        score('seg.py', 'seg.pth', cfg_options=options, work_dir=tmp_path)


@pytest.mark.parametrize('is_slim', [False, True])
def test_a_folder_scores_as_the_config_that_names_it(
    project, tmp_path, is_slim
):
    expected = score('seg.py', 'seg.pth', work_dir=tmp_path)
    assert (
        score(None, 'seg.pth', work_dir=tmp_path)['mIoU'] == expected['mIoU']
    )
    folders = ADE / 'images/validation', ADE / 'annotations/validation'
    out = '--out', tmp_path / 'a.json', '--out-item', 'metrics'
    slim = is_slim and mmdicattn.export('seg.pth', out=tmp_path / 'slim.pth')
    cli('test', slim or 'seg.pth', *folders, '--work-dir', tmp_path, *out)
    found = json.loads((tmp_path / 'a.json').read_text())
    assert (found['aAcc'], found['mAcc']) == (
        expected['aAcc'],
        expected['mAcc'],
    )


def test_a_classifier_scores_a_folder_of_some_classes(project, tmp_path):
    for name, label in ('bird', 2), ('airplane', 0), ('cat', 1):
        (tmp_path / name).mkdir()
        image = Image.new('RGB', (32, 32), tuple(COLOURS[label]))
        image.save(tmp_path / name / 'a.png')
    scores = score(None, 'cls.pth', tmp_path, work_dir=tmp_path / '.work')
    assert scores['accuracy/top1'] == pytest.approx(200 / 3)


@pytest.mark.parametrize('split', ['training', 'validation'])
def test_a_folder_of_the_trainings_is_called_so(project, tmp_path, split):
    folders = (ADE / x / split for x in ('images', 'annotations'))
    score(None, 'seg.pth', *folders, work_dir=tmp_path, report=True)
    assert f'{split} samples' in (tmp_path / 'report.html').read_text('utf-8')
