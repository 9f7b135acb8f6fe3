"""A generated config, with what users of mmseg and mmpretrain reach for."""

import runpy
from pathlib import Path

import mmseg
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import cli, logged
from mmengine import DATASETS, init_default_scope
from mmpretrain import ImageClassificationInferencer
from mmseg.apis import MMSegInferencer
from own import QUICK, photo, save, stripes, write_set
from PIL import Image
from sklearn.metrics import confusion_matrix
from torchvision.ops import sigmoid_focal_loss

from mmdicattn.seg import CrossEntropyLoss, FocalLoss, LovaszLoss
from mmdicattn.workflows.predict import predict
from mmdicattn.workflows.test import test as score

CONFIG = 'work_dirs/my/my.py'  # With the overrides of its training.


def train(steps, *options):
    schedule = f'train_cfg.max_iters={steps}', 'param_scheduler.0.end=2'
    cli('train', 'my.py', *QUICK, *schedule, *options)
    return f'work_dirs/my/iter_{steps}.pth'


@pytest.mark.parametrize('flags', [[], ['--scale', 1]])
def test_a_segmenter_serves_the_inferencer_and_tta(new_config, flags):
    write_set(Path())
    new_config(*flags)
    assert '_base_' not in Path('my.py').read_text()
    checkpoint = train(40)
    expected = np.array(
        Image.open(predict(checkpoint, 'images/0.png')[0]['labels'])
    )
    inferencer = MMSegInferencer(CONFIG, checkpoint)
    bgr = np.array(Image.open('images/0.png'))[..., ::-1].copy()
    for image in 'images/0.png', bgr:
        assert np.array_equal(inferencer(image)['predictions'], expected)
    plain, tta = (
        score(CONFIG, checkpoint, tta=x)['mIoU'] for x in (False, True)
    )
    assert plain > 60 and tta == pytest.approx(plain, abs=10)


def test_a_classifier_serves_the_inferencer_and_tta(new_config):
    for label, number in np.ndindex(3, 4):
        image = photo(np.full((24, 32), label), number)
        save(Path(f'pets/{"abc"[label]}/{number}.png'), image)
    new_config(folders=['pets'])
    checkpoint = train(20)
    inferencer = ImageClassificationInferencer(CONFIG, checkpoint)
    rows = inferencer([f'pets/{name}/0.png' for name in 'abc'])
    assert [row['pred_class'] for row in rows] == [*'abc']
    assert score(CONFIG, checkpoint, tta=True)['accuracy/top1'] == 100
    options = dict(test_evaluator=[dict(type='ConfusionMatrix')])
    (matrix,) = score(CONFIG, checkpoint, cfg_options=options).values()
    assert matrix.trace() == matrix.sum() == 3


def test_one_output_predicts_and_scores_alike_under_tta(new_config):
    truth = write_set(Path(), lambda x, i: 255 * x, classes=2)
    new_config()
    head = 'out_channels=1', 'threshold=0.5', 'loss_decode.use_sigmoid=True'
    checkpoint = train(40, *(f'model.decode_head.{x}' for x in head))
    labels = Image.open(predict(checkpoint, 'images/0.png')[0]['labels'])
    assert (np.array(labels) == truth['0']).mean() > 0.85
    plain, tta = (
        score(CONFIG, checkpoint, tta=x)['mIoU'] for x in (False, True)
    )
    assert plain > 70 and tta == pytest.approx(plain, abs=10)


@pytest.mark.parametrize('loss', ['use_sigmoid=False', 'class_weight=[1,2]'])
def test_one_output_names_what_its_loss_needs(new_config, loss):
    write_set(Path(), classes=2)
    new_config()
    head = (
        'out_channels=1',
        'loss_decode.use_sigmoid=True',
        f'loss_decode.{loss}',
    )
    with pytest.raises(SystemExit, match='needs use_sigmoid=True and at most'):
        train(3, *(f'model.decode_head.{x}' for x in head))


@pytest.mark.parametrize(
    'loss',
    [
        "dict(type='CrossEntropyLoss', class_weight=[0.2, 1, 1])",
        "[dict(type='CrossEntropyLoss', class_weight=[0.2, 1, 1]), "
        "dict(type='DiceLoss')]",
        "dict(type='DiceLoss')",
        "dict(type='FocalLoss')",
        "dict(type='LovaszLoss', reduction='none')",
    ],
)
def test_each_loss_trains_on_masks_that_are_mostly_ignored(new_config, loss):
    write_set(
        Path(), lambda x, i: np.full_like(x, 255) if i % 3 else x, count=9
    )
    new_config('--ignore', 255)
    with open('my.py', 'a') as file:
        file.write(f"model['decode_head']['loss_decode'] = {loss}\n")
    train(
        6, 'train_dataloader.batch_size=1', 'default_hooks.logger.interval=6'
    )
    assert 0 < logged('work_dirs/my')[0]['loss'] < 10


def test_the_mended_losses_have_the_right_values():
    logits, labels = torch.randn(2, 3, 4, 5), torch.randint(3, (2, 4, 5))
    one_hot = torch.eye(3)[labels].movedim(-1, 1)
    each = sigmoid_focal_loss(logits, one_hot, alpha=0.5)
    labels[0, 0], each[0, :, 0] = 255, 0
    torch.testing.assert_close(FocalLoss()(logits, labels), each.mean())
    weights = [0.2, 1.0, 3.0]
    torch.testing.assert_close(
        CrossEntropyLoss(class_weight=weights)(
            logits, labels, ignore_index=255
        ),
        F.cross_entropy(
            logits, labels, torch.tensor(weights), ignore_index=255
        ),
    )
    one = logits[:, :1]
    each = sigmoid_focal_loss(one[:, 0], (labels == 1).float(), alpha=0.5)
    each[0, 0] = 0
    torch.testing.assert_close(FocalLoss()(one, labels), each.mean())
    assert LovaszLoss(reduction='none')(logits, labels.fill_(255)) == 0


def test_a_validation_batch_may_hold_several_sizes(new_config):
    for i in range(15):
        labels = stripes(i)[:, : 32 - i]
        save(Path(f'images/{i}.png'), photo(labels))
        save(Path(f'masks/{i}.png'), labels)
    new_config()
    checkpoint = train(5, 'val_dataloader.batch_size=3')
    alone = score(CONFIG, checkpoint)['mIoU']
    assert logged('work_dirs/my')[-1]['mIoU'] == pytest.approx(alone)


def test_mmsegs_confusion_matrix_reads_a_seg_folder(new_config):
    truth = write_set(Path())
    tools = Path(mmseg.__file__).parent / '.mim/tools/analysis_tools'
    tool = runpy.run_path(tools / 'confusion_matrix.py')
    cfg = new_config()
    init_default_scope('mmseg')
    dataset = DATASETS.build(cfg.test_dataloader.dataset)
    names = Path('my.val.txt').read_text().split()
    true = np.array([truth[Path(name).stem] for name in names])
    guessed = np.roll(true, 3, 2)
    matrix = tool['calculate_confusion_matrix'](dataset, guessed)
    assert np.array_equal(
        matrix, confusion_matrix(true.ravel(), guessed.ravel())
    )


def test_only_the_training_masks_set_the_weights(new_config):
    for i, split in enumerate(['train', 'train', 'val']):
        labels = np.zeros((100, 100), np.uint8)
        labels[: 50 if split == 'val' else 1] = 1
        save(Path(f'images/{split}/{i}.png'), photo(labels, i))
        save(Path(f'masks/{split}/{i}.png'), labels)
    loss = new_config().model.decode_head.loss_decode
    assert loss.class_weight == [1.2, 3.1]  # Those of 99% and 1%.


def test_a_rare_thin_class_gets_its_recipe_and_its_warning(new_config, capsys):
    for i in range(5):
        labels = np.zeros((200, 200), np.uint8)
        labels[50 + i : 52 + i] = 1
        save(Path(f'images/{i}.png'), photo(labels * 0, i))
        save(Path(f'masks/{i}.png'), labels)
    cfg = new_config('--crop', 32, classes='road\ncrack')
    assert "'crack' has only 1% of" in capsys.readouterr().out
    assert cfg.model.decode_head.loss_decode.class_weight == [1.2, 3.1]
    assert (cfg.side, cfg.train_pipeline[3].cat_max_ratio) == (200, 0.99)
    train(10, 'train_cfg.val_interval=10')
    assert "never predicts 'crack'" in capsys.readouterr().out
    assert logged('work_dirs/my')[-1]['mDice'] == pytest.approx(
        49.75, abs=0.01
    )
