import json

import numpy as np
import pytest
import torch
from helpers import COLOURS, cli, logged, weights
from mmpretrain import ImageClassificationInferencer
from mmseg.apis import inference_model, init_model
from PIL import Image

from mmdicattn.workflows.demo import demo
from mmdicattn.workflows.predict import predict as predict_files


@pytest.fixture
def predict(project, tmp_path):
    def predict(task, source, out=tmp_path / 'out', checkpoint=None):
        files = [f'{task}.py', checkpoint or f'{task}.pth']
        cli('predict', *files, source, '--out-dir', out)
        return out

    return predict


def paint(path, label):
    """Save an image in one class's colour."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new('RGB', (50, 37), tuple(COLOURS[label])).save(path)
    return path


def files_in(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob('*.*'))


def test_no_logits_are_enlarged(predict, monkeypatch):
    monkeypatch.setattr('mmdicattn.inference.logits.enlarge', None)
    out = predict('seg', 'data/ade/ADEChallengeData2016/images/validation')
    assert len(files_in(out / 'labels')) == 5


def test_label_maps_are_those_of_mmsegs_own_inference(predict):
    image = 'data/ade/ADEChallengeData2016/images/validation/0.jpg'
    out = predict('seg', image)
    model = init_model('seg.py', 'seg.pth', device='cpu')
    model.cfg.test_pipeline = model.cfg.test_dataloader.dataset.pipeline
    expected = inference_model(model, image).pred_sem_seg.data[0]
    labels = Image.open(out / 'labels/0.png')
    assert np.array_equal(labels, expected)
    assert len(np.unique(labels)) >= 3
    assert Image.open(out / 'overlays/0.png').height > labels.height  # Legend
    assert (out / 'classes.txt').read_text().startswith('wall\nbuilding\n')


def test_a_sliver_is_labelled_like_any_image(predict, tmp_path):
    for name, size in ('a', (50, 37)), ('b', (150, 1)), ('c', (1, 150)):
        Image.new('RGB', size).save(tmp_path / f'{name}.png')
    out = predict('seg', tmp_path)
    assert Image.open(out / 'labels/b.png').size == (150, 1)
    assert len(files_in(out / 'labels')) == 3


@pytest.mark.parametrize(
    'options, message',
    [
        (dict(turn='x-to-y'), "turn must be 'y-to-z' or 'z-to-y', got 'x-to"),
        (dict(image_bits=0), 'image_bits must be from 8 to 16, got 0'),
        (dict(image_bits=17), 'image_bits must be from 8 to 16, got 17'),
        (dict(image_bits='12'), "image_bits must be from 8 to 16, got '12'"),
    ],
)
def test_bad_arguments_are_named(project, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        predict_files('seg.pth', tmp_path, **options)


def test_a_folder_keeps_its_layout_and_can_hold_the_output(predict, tmp_path):
    for name in ('a.b.JPG', 'été 1/c.png', '._c.png'):
        paint(tmp_path / name, 0)
    (tmp_path / 'notes.txt').write_text('not an image')
    for _ in range(2):
        out = predict('seg', tmp_path)
    assert files_in(out / 'labels') == ['a.b.png', 'été 1/c.png']


def test_images_with_one_stem_do_not_overwrite_each_other(predict, tmp_path):
    paint(tmp_path / 'in/a.jpg', 0), paint(tmp_path / 'in/a.png', 1)
    paint(tmp_path / 'in/a.jpg.bmp', 0), paint(tmp_path / 'in/b.jpg', 1)
    names = files_in(predict('seg', tmp_path / 'in') / 'overlays')
    assert names == ['a.jpg.bmp.png', 'a.jpg.png', 'a.png.png', 'b.png']


def test_class_names_come_out_in_the_right_colour_order(predict, tmp_path):
    paths = [paint(tmp_path / f'in/{i}.png', i) for i in range(3)]
    out = predict('cls', tmp_path / 'in')
    rows = json.loads((out / 'predictions.json').read_text())
    expected = ['airplane', 'automobile', 'bird']
    assert [row['class'] for row in rows] == expected
    stock = ImageClassificationInferencer('cls.py', 'cls.pth')
    assert [stock(str(p))[0]['pred_class'] for p in paths] == expected


def test_bare_weights_take_the_names_from_the_config(
    predict, tmp_path, capsys
):
    torch.save(weights('cls.pth'), tmp_path / 'bare.pth')
    image = paint(tmp_path / 'a.png', 2)
    predict('cls', image, checkpoint=tmp_path / 'bare.pth')
    assert 'a.png\tbird\t' in capsys.readouterr().out


def test_an_unreadable_file_is_named_and_the_rest_are_done(predict, tmp_path):
    paint(tmp_path / 'in/b.png', 0)
    (tmp_path / 'in/a.png').touch()
    with pytest.raises(SystemExit, match='not readable images: .*a.png'):
        predict('seg', tmp_path / 'in')
    assert files_in(tmp_path / 'out/labels') == ['b.png']


def test_refuses_missing_input_and_never_overwrites_it(predict, tmp_path):
    with pytest.raises(SystemExit, match='no image or folder'):
        predict('seg', tmp_path / 'gone')
    with pytest.raises(SystemExit, match='holds no image'):
        predict('seg', tmp_path)
    with pytest.raises(SystemExit, match='would mix outputs'):
        predict('seg', paint(tmp_path / 'out/labels/a.png', 0))


def test_python_gets_a_row_for_each_image(project, tmp_path):
    image, out = str(paint(tmp_path / 'in/a.png', 2)), tmp_path / 'out'
    (row,) = predict_files('cls.pth', image, out_dir=out)
    assert (row['image'], row['class']) == ('a.png', 'bird')
    (row,) = predict_files('seg.pth', image, config='seg.py', out_dir=out)
    assert Image.open(row['labels']).size == (50, 37)


def test_python_gets_the_scores_of_the_demo(tmp_path):
    scores = demo(str(tmp_path), cfg_options={'train_cfg.max_iters': 2})
    last = logged(tmp_path)[-1]
    assert scores == pytest.approx(dict(mIoU=last['mIoU'], mPA=last['mAcc']))


def test_the_demo_draws_a_model_without_atoms(tmp_path):
    options = ['model.backbone.attn_cfg=None', 'train_cfg.max_iters=2']
    cli('demo', '--work-dir', tmp_path, '--cfg-options', *options)
    assert Image.open(tmp_path / 'demo.png').width == 3 * 160
