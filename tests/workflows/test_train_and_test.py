import json
import pickle
import shutil
import signal

import numpy as np
import pytest
import torch
from helpers import cli, free_port, logged, weights
from mmengine.config import Config
from PIL import Image
from sklearn.metrics import jaccard_score, recall_score

from mmdicattn.workflows import attack, test, train

MASKS = 'data/ade/ADEChallengeData2016/annotations/validation'


@pytest.fixture
def score(project, tmp_path):
    def score(task, *flags, checkpoint=None):
        out = tmp_path / 'scores.json'
        files = [f'{task}.py', checkpoint or f'{task}.pth']
        report = ['--out', out, '--out-item', 'metrics']
        cli('test', *files, '--work-dir', tmp_path, *report, *flags)
        return json.loads(out.read_text())

    return score


def test_python_trains_and_tests_a_config_in_memory(project, tmp_path):
    cfg = Config(Config.fromfile('seg.py').to_dict())
    before = cfg.to_dict()
    options = dict(work_dir=tmp_path, cfg_options={'train_cfg.max_iters': 2})
    checkpoint = train.train(cfg, **options)
    assert checkpoint == str(tmp_path / 'iter_2.pth')
    validated = logged(tmp_path)[-1]['mIoU']
    assert test.test(cfg, checkpoint, **options)['mIoU'] == validated
    assert cfg.to_dict() == before


def test_python_gets_the_metrics_of_two_processes(
    project, tmp_path, monkeypatch
):
    monkeypatch.setenv('PORT', str(free_port()))
    handler = signal.getsignal(signal.SIGINT)
    cfg = Config.fromfile('seg.py')
    # The processes must find the caller's own modules.
    (tmp_path / 'own_hooks.py').write_text(
        'from mmengine import HOOKS, hooks\n'
        "HOOKS.register_module('Own', module=type('Own', (hooks.Hook,), {}))"
    )
    monkeypatch.syspath_prepend(tmp_path)
    cfg.custom_imports.imports.append('own_hooks')
    cfg.custom_hooks = [dict(type='Own')]
    metrics = test.test(cfg, project / 'seg.pth', work_dir=tmp_path, nproc=2)
    assert metrics['mIoU'] == pytest.approx(
        logged('work_dirs/seg')[-1]['mIoU']
    )
    assert 'processes: 2' in next(tmp_path.glob('*/*.log')).read_text()
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_launched_process_hands_over_its_message(
    project, tmp_path, monkeypatch
):
    monkeypatch.setenv('PORT', str(free_port()))
    with pytest.raises(ValueError, match='^cls.pth does not fit'):
        test.test('seg.py', 'cls.pth', work_dir=tmp_path, nproc=1)


def test_python_attacks_a_classifier(project, tmp_path):
    budget = dict(eps='64/255', steps=2, queries=2)
    metrics = attack.attack('cls.py', 'cls.pth', work_dir=tmp_path, **budget)
    clean = logged('work_dirs/cls')[-1]['accuracy/top1']
    assert metrics['accuracy/top1'] == pytest.approx(clean)
    assert metrics['pgd/top1'] <= metrics['accuracy/top1']


def test_miou_and_mpa_match_scikit_learn(project, tmp_path, capsys):
    flags = ['--work-dir', tmp_path, '--out', tmp_path / 'maps']
    cli('test', 'seg.py', 'seg.pth', *flags)
    assert (
        "mPA, the mean pixel accuracy, is mmseg's" in capsys.readouterr().out
    )
    truth, predicted = (
        np.concatenate(
            [np.ravel(Image.open(f'{folder}/{i}.png')) for i in range(5)]
        )
        for folder in (MASKS, tmp_path / 'maps')
    )
    labels = truth[truth > 0], predicted[truth > 0]
    miou = 100 * jaccard_score(*labels, average='macro')
    mpa = 100 * recall_score(*labels, labels=[1, 2, 3], average='macro')
    reported = logged('work_dirs/seg')[-1]
    assert reported['mIoU'] == pytest.approx(miou, abs=0.01)
    assert reported['mPA'] == pytest.approx(mpa, abs=0.01)
    assert miou > 70


@pytest.mark.parametrize('flags', [[], ['--tta'], ['--amp']], ids=str)
@pytest.mark.parametrize(
    'task, metric', [('seg', 'mIoU'), ('cls', 'accuracy/top1')]
)
def test_a_trained_model_scores_well(score, task, metric, flags):
    assert score(task, *flags)[metric] > 70


@pytest.mark.parametrize('task, count', [('seg', 5), ('cls', 7)])
def test_show_dir_gets_every_image(score, tmp_path, task, count):
    score(task, '--show-dir', tmp_path / 'shown')
    assert len(list((tmp_path / 'shown').rglob('*.png'))) == count


def test_out_gets_a_classifiers_predictions(project, tmp_path):
    out = tmp_path / 'new' / 'out.pkl'
    cli('test', 'cls.py', 'cls.pth', '--work-dir', tmp_path, '--out', out)
    labels = [int(row['pred_label']) for row in pickle.loads(out.read_bytes())]
    assert labels == [0, 1, 2, 0, 1, 2, 0]


@pytest.mark.parametrize('flag', ['--tta', '--amp'])
def test_a_flag_changes_the_scores_a_little(project, tmp_path, flag):
    def scores(*flags):
        out = ['--work-dir', tmp_path, '--out', tmp_path / 'out.pkl']
        cli('test', 'cls.py', 'cls.pth', *out, *flags, '--overwrite')
        rows = pickle.loads(out[-1].read_bytes())
        return torch.stack([row['pred_score'].float() for row in rows])

    assert 0 < (scores(flag) - scores()).abs().max() < 0.1


def test_testing_keeps_the_config_that_training_wrote(project):
    written = project / 'work_dirs/seg/seg.py'
    before = written.read_text()
    cli('test', written, 'seg.pth', '--tta')
    assert written.read_text() == before


def test_the_best_checkpoint_can_be_chosen_by_mpa(project, tmp_path):
    options = [
        'default_hooks.checkpoint.save_best=mPA',
        'train_cfg.max_iters=1',
    ]
    cli('train', 'seg.py', '--work-dir', tmp_path, '--cfg-options', *options)
    assert (tmp_path / 'best_mPA_iter_1.pth').exists()


@pytest.mark.parametrize('named', [True, False], ids=['named', 'latest'])
def test_resume_goes_on_with_the_schedule(project, tmp_path, named):
    halfway = shutil.copy('work_dirs/seg/iter_20.pth', tmp_path)
    if not named:
        (tmp_path / 'last_checkpoint').write_text(halfway)
    resume = ['--resume', halfway] if named else ['--resume']
    cli('train', 'seg.py', '--work-dir', tmp_path, *resume)
    resumed, unbroken = (
        [(row['step'], row['lr']) for row in logged(folder) if 'lr' in row]
        for folder in (tmp_path, 'work_dirs/seg')
    )
    assert resumed == unbroken[20:]


def test_resuming_says_when_a_run_is_over_or_of_another_model(
    project, tmp_path
):
    flags = ['--work-dir', tmp_path, '--resume', 'seg.pth']
    cli('train', 'seg.py', *flags)
    assert 'all of its steps' in next(tmp_path.rglob('*.log')).read_text()
    deeper = ['--cfg-options', 'model.backbone.num_layers=3']
    with pytest.raises(SystemExit, match='does not fit .* drop --resume'):
        cli('train', 'seg.py', *flags, *deeper)


def test_resume_with_nothing_to_resume_keeps_load_from(project, tmp_path):
    options = [
        'load_from=seg.pth',
        'train_cfg.max_iters=1',
        'optim_wrapper.optimizer.lr=0',
    ]
    flags = ['--work-dir', tmp_path, '--resume', '--no-validate']
    cli('train', 'seg.py', *flags, '--cfg-options', *options)
    torch.testing.assert_close(
        weights(tmp_path / 'iter_1.pth'), weights('seg.pth')
    )


def test_amp_trains_to_nearly_the_same_loss(project, tmp_path):
    def losses(folder, *flags):
        # At the config's own high rate, any rounding leads the runs apart.
        options = 'train_cfg.max_iters=10', 'optim_wrapper.optimizer.lr=1e-3'
        flags = *flags, '--no-validate', '--cfg-options', *options
        cli('train', 'seg.py', '--work-dir', tmp_path / folder, *flags)
        return [row['loss'] for row in logged(tmp_path / folder)]

    low, full = losses('low', '--amp'), losses('full')
    assert low != full and low[-1] < 0.9 * low[0]
    assert low == pytest.approx(full, rel=0.02)


@pytest.mark.parametrize(
    'option, message',
    [
        ('attn_cfg.coder=ridge', "coder='elastic_net' in the checkpoint"),
        ('attn_cfg.num_atoms=8', 'num_atoms=16 in the checkpoint, 8 here'),
        ('attn_cfg.local=True', 'lacks .*local_conv'),
        ('attn_cfg=None', 'layers.0.attn is DicAttn .* and absent here'),
        (
            'attn_cfg.type=mmdicattn.SelfAttention',
            'DicAttn in the checkpoint, and SelfAttention here',
        ),
        ('num_layers=1', 'no place for backbone.layers.1'),
    ],
)
def test_a_checkpoint_that_does_not_match_gets_no_score(
    score, option, message
):
    with pytest.raises(SystemExit, match=f'does not fit .*{message}'):
        score('seg', '--cfg-options', f'model.backbone.{option}')


def test_more_steps_at_test_time_only_warn(score):
    with pytest.warns(UserWarning, match='steps=4 in the checkpoint, 8 here'):
        more = score('seg', '--cfg-options', 'model.backbone.attn_cfg.steps=8')
    assert more['mIoU'] > 70


@pytest.mark.parametrize('size', [0, 1000, 50_000])
def test_a_truncated_checkpoint_is_named(score, project, tmp_path, size):
    path = tmp_path / 'cut.pth'
    path.write_bytes((project / 'seg.pth').read_bytes()[:size])
    with pytest.raises(SystemExit, match='cut.pth is damaged'):
        score('seg', checkpoint=path)


@pytest.mark.parametrize(
    'command, message',
    [
        ('train segmenter_dicattn_ade', 'Did you mean segmenter_dicattn_ade2'),
        ('train segmenter_sa_camvid', '(?s)CamVid/train is missing.*SegNet'),
        ('train seg.py --resume gone.pth', 'no checkpoint gone.pth'),
        ('test cls.py cls.pth --tta --show-dir x', 'cannot draw .* --tta'),
        (
            'train seg.py --cfg-options model.decode_head.num_classes=2',
            r'\d.png gives the label 2, .*num_classes is 2',
        ),
        (
            'train seg.py --cfg-options val_dataloader.dataset.img_suffix=.x',
            r'validation holds no \*.x file',
        ),
        ('test seg.py gone.pth', 'no checkpoint gone.pth'),
        ('test cls.py cls.pth --out out.txt', "must end in .*'.pkl'"),
        ('train seg.py --cfg-options trian_cfg.x=1', 'Did you mean train_cfg'),
        (
            'train seg.py --cfg-options model.backbone.attn_cfg.atoms=3',
            "Unknown option: DicAttn.*'atoms'",
        ),
        (
            'train seg.py --cfg-options model.backbone.type=DicAttnViT',
            "DicAttnViT is not in .*'mmdicattn.X'",
        ),
        (
            'train seg.py --cfg-options model.backbone.embed_dims=8',
            'embed_dims=8.*in_channels=16',
        ),
        (
            'train seg.py --cfg-options val_dataloader.dataset.data_root=no',
            '(?s)no/images/validation is missing.*ADEChallengeData2016.zip'
            '.*annotations/training',
        ),
        (
            'train seg.py --cfg-options val_dataloader.dataset.ann_file=no/a '
            'val_dataloader.dataset.type=mmdet.CocoDataset',
            '(?s)/no is missing.*cocodataset.org',
        ),
    ],
)
def test_a_mistake_gets_one_message(project, tmp_path, command, message):
    with pytest.raises(SystemExit, match=message):
        cli(*command.split(), '--work-dir', tmp_path)


def test_too_few_working_gpus_is_an_error(project, monkeypatch):
    monkeypatch.setattr(torch.cuda, 'device_count', lambda: 2)
    with pytest.raises(SystemExit, match='2 GPUs that torch .* cannot use'):
        cli('train', 'seg.py')
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: True)
    with pytest.raises(SystemExit, match='8 processes .* this node has 2'):
        cli('train', 'seg.py', '--nproc', 8)
    monkeypatch.setenv('LOCAL_WORLD_SIZE', '4')
    with pytest.raises(SystemExit, match='4 processes .* this node has 2'):
        cli('train', 'seg.py', '--launcher', 'pytorch')
