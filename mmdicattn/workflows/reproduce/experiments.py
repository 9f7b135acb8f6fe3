"""The experiments, with the figures and claims quoted from the paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Data:
    """A dataset, with the sizes that a complete copy has."""

    name: str
    task: str
    train_size: int
    test_size: int
    has_val: bool = False  # If not, a tenth of the training set is held out.
    unit: str = 'images'
    margin: int = 0  # How far a complete copy's sizes may be from these.


@dataclass(frozen=True)
class Row:
    """A model to train. Experiments with a row in common share its runs."""

    config: str
    data: Data
    lrs: Sequence[float]
    variant: str = ''
    options: Mapping[str, Any] = field(default_factory=dict)
    search_length: int | None = None  # In the config's unit, if shorter.
    rate_of: 'Row | None' = None  # The row whose search it uses, if another's.
    max_seeds: int | None = None  # Unless --seeds is given.

    @property
    def searched(self) -> 'Row':
        return self.rate_of or self

    @property
    def shares_training(self) -> bool:
        """Whether the best run of its search is also its first final run."""
        return self.data.has_val and not (self.search_length or self.rate_of)

    @property
    def name(self) -> str:
        stem = self.config.rpartition('/')[2]
        return f'{stem}-{self.variant}' if self.variant else stem


@dataclass(frozen=True)
class Claim:
    """The claim that a row beats a baseline: a row or a quoted score."""

    label: str
    baseline: str | float
    metric: str
    lead: float | None = None  # The difference in the paper, if it gives one.
    # A like row, whose seeds show the noise if the two sides have too few.
    noise_of: str | None = None


@dataclass(frozen=True)
class Experiment:
    """A table of rows. The rows and quoted scores are keyed by label."""

    title: str
    about: str
    metrics: Mapping[str, str]  # The column heading for each metric's key.
    rows: Mapping[str, Row]
    quoted: Mapping[str, Sequence[float]] = field(default_factory=dict)
    claims: Sequence[Claim] = ()
    # For each x-axis of the plot, this maps a value to its row's label.
    sweeps: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    # The metrics that are costs, to plot the main metric against.
    costs: Sequence[str] = ()

    @property
    def main_metric(self) -> str:
        """The metric by which the learning rate is chosen."""
        return next(iter(self.metrics))


_SEG, _CLS = 'Semantic Segmentation', 'Image Classification'
_POINTS = '3D Point Cloud Classification'
_ADE20K = Data('ADE20K', _SEG, 20_210, 2_000)
_CAMVID = Data('CamVid', _SEG, 367, 233, has_val=True)
_DUBAI = Data('Dubai', _SEG, 40, 24, has_val=True)
CIFAR = {n: Data(f'CIFAR-{n}', _CLS, 50_000, 10_000) for n in (10, 100)}
# The HDF5 edition lacks three clouds. ScanObjectNN's counts are unchecked.
_MODELNET40 = Data(
    'ModelNet40', _POINTS, 9_843, 2_468, unit='clouds', margin=3
)
_OBJ_ONLY = Data('ScanObjectNN', _POINTS, 2_309, 581, unit='clouds', margin=20)

_SA, _DIC = 'Self-attention', 'Dic-Attn'
TOP1 = 'accuracy/top1'
_LRS = (2.5e-4, 5e-4, 1e-3)
ATTN = 'model.backbone.attn_cfg'
_CLOUD_METRICS = {TOP1: 'Top-1', 'mean/recall': 'Mean class'}
# Each has its config, its learning rate and the paper's scores on both sets.
_CLOUD_MODELS = {
    'PointNet++': ('pointnet2', 1e-3, 91.90, 84.30),
    'PointCNN': ('pointcnn', 1e-2, 91.70, 85.50),
    'PCT': ('pct_oa', 1e-2, 92.95, 80.60),
    'PCT with Dic-Attn': ('pct_dicattn', 1e-2, 94.60, 88.96),
    'Point-MAE': ('pointmae_sa', 5e-4, 93.80, 88.30),
    'Point-MAE with Dic-Attn': ('pointmae_dicattn', 5e-4, 94.46, 89.41),
}


def _cifar(model: str, classes: int = 10) -> Row:
    return Row(f'{model}_cifar{classes}', CIFAR[classes], _LRS)


def _variant(
    name: str, options: Mapping[str, Any], attn: str = 'dicattn'
) -> Row:
    row = _cifar(f'vit_{attn}')
    return replace(row, variant=name, options=options) if options else row


def _segmenters(data: Data, lrs: tuple[float, ...], about: str) -> Experiment:
    return Experiment(
        data.name,
        about,
        dict(mIoU='mIoU', mAcc='mPA'),
        {
            label: Row(f'segmenter_{attn}_{data.name.lower()}', data, lrs)
            for label, attn in [(_SA, 'sa'), (_DIC, 'dicattn')]
        },
        claims=[Claim(_DIC, _SA, 'mIoU', 1.0), Claim(_DIC, _SA, 'mAcc', 1.25)],
    )


def _table2() -> Experiment:
    rows, quoted, claims = {}, {}, []
    for classes, scores in {
        10: (90.91, 91.55, 89.74),
        100: (66.67, 68.79, 55.82),
    }.items():
        sa, ours, swin = labels = [
            f'{name}, CIFAR-{classes}'
            for name in ('ViT', 'ViT with Dic-Attn', 'Swin')
        ]
        models = 'vit_sa', 'vit_dicattn', 'swin_sa'
        for label, model, score in zip(labels, models, scores, strict=True):
            rows[label], quoted[label] = _cifar(model, classes), [score]
        claims += [
            Claim(ours, baseline, TOP1, quoted[ours][0] - quoted[baseline][0])
            for baseline in (sa, swin)
        ]
    return Experiment(
        'Table 2: CIFAR',
        'The paper gives no architecture or recipe, so these are the natural '
        'models nearest its parameter counts.',
        {TOP1: 'Top-1'},
        rows,
        quoted,
        claims,
    )


def depth_and_atoms(width: int) -> Experiment:
    """Return Fig. 2 for a ViT of this width. The paper's is 512 wide."""
    depths = {n: f'{n} blocks' for n in (3, 5, 7, 9, 11)}
    counts = [k * width // 512 for k in (128, 384, 512, 640, 1024)]
    atoms = {k: f'K = {k}' for k in counts}
    rows = {}
    for name, key, default, labels in [
        ('depth', 'model.backbone.num_layers', 7, depths),
        ('atoms', f'{ATTN}.num_atoms', width, atoms),
    ]:
        for value, label in labels.items():
            options = {} if value == default else {key: value}
            rows[label] = _variant(f'{name}{value}', options)
    return Experiment(
        'Fig. 2: depth and atoms',
        "Table 2's ViT with Dic-Attn, on CIFAR-10. The paper finds seven "
        'blocks best, and more atoms better.',
        {TOP1: 'Top-1'},
        rows,
        claims=[
            Claim(label, baseline, TOP1, noise_of=depths[7])
            for label, baseline in [
                (depths[7], depths[3]),
                (depths[7], depths[11]),
                (atoms[counts[-1]], atoms[counts[0]]),
            ]
        ],
        sweeps={'Blocks': depths, 'Atoms, K': atoms},
    )


def ablation(l1s: Sequence[float]) -> Experiment:
    """Return the ablation, with a row for each of these other penalties."""
    local = {f'{ATTN}.local': True}
    penalty = dict(custom_hooks=[dict(type='mmdicattn.IncoherenceHook')])
    fit = dict(custom_hooks=[dict(type='mmdicattn.DictionaryFitHook')])
    return Experiment(
        'Ablation',
        "Not in the paper: Table 2's ViT on CIFAR-10, changed in one way at "
        'a time. Dic-Attn has the elastic net with `l1` = 0.6.',
        {TOP1: 'Top-1'},
        {
            'No attention': _variant('none', {ATTN: None}),
            'Convolution alone': _variant(
                'conv', {f'{ATTN}.type': 'mmdicattn.ConvMixer'}
            ),
            _SA: _cifar('vit_sa'),
            _DIC: _cifar('vit_dicattn'),
            'Ridge coder': _variant('ridge', {f'{ATTN}.coder': 'ridge'}),
            **{
                f'l1 = {l1}': _variant(f'l1-{l1}', {f'{ATTN}.l1': l1})
                for l1 in l1s
            },
            'Incoherence penalty': _variant('incoherence', penalty),
            'Fitted dictionaries, 8 steps': _variant(
                'fit', {**fit, f'{ATTN}.steps': 8}
            ),
            f'{_SA} with local': _variant('local', local, 'sa'),
            f'{_DIC} with local': _variant('local', local),
        },
    )


def _table3() -> Experiment:
    metrics = {
        TOP1: 'Clean',
        'fgsm/top1': 'FGSM',
        'pgd/top1': 'PGD',
        'square/top1': 'Square',
    }
    models = 'rvt_sa', 'rvt_vars', 'rvt_dicattn'
    attack = {'test_cfg.type': 'mmdicattn.AttackLoop'}
    quoted = {
        _SA: (64.80, 0.20, 0.10),
        'VARS-D': (62.20, 10.58, 3.80),
        _DIC: (55.93, 10.00, 4.30),
    }
    return Experiment(
        'Table 3: robustness',
        'RVT-Ti on CIFAR-100 at 224 pixels, without adversarial training. '
        "The gradient-free Square attack is our addition, at PGD's budget.",
        metrics,
        {
            label: replace(_cifar(f'robustness/{model}', 100), options=attack)
            for label, model in zip(quoted, models, strict=True)
        },
        quoted,
        [
            Claim(_DIC, rival, metric, quoted[_DIC][i] - quoted[rival][i])
            for rival in (_SA, 'VARS-D')
            for i, metric in enumerate(list(metrics)[:3])
        ],
    )


def _compact() -> Experiment:
    return Experiment(
        'Beyond the paper',
        "Our compact recipe, with under a quarter of the paper's 19.33M "
        'parameters. The authors of CCT-7 report 96.53 and 80.92 with 3.76M.',
        {TOP1: 'Top-1'},
        {
            f'Compact, {name}, CIFAR-{n}': _cifar(f'compact_{attn}-local', n)
            for n in CIFAR
            for name, attn in [('self-attention', 'sa'), (_DIC, 'dicattn')]
        },
        claims=[
            Claim(f'Compact, {_DIC}, CIFAR-{n}', best, TOP1)
            for n, best in [(10, 91.55), (100, 68.79)]
        ],
    )


def _table4() -> Experiment:
    rows, quoted, claims = {}, {}, []
    sets = (_MODELNET40, 'modelnet40'), (_OBJ_ONLY, 'scanobjectnn-objonly')
    for index, (data, suffix) in enumerate(sets):
        for name, (model, lr, *scores) in _CLOUD_MODELS.items():
            label, lrs = f'{name}, {data.name}', (lr / 2, lr, lr * 2)
            rows[label] = Row(f'points/{model}_{suffix}', data, lrs)
            quoted[label] = [scores[index]]
        for name in 'PCT', 'Point-MAE':
            ours = f'{name} with Dic-Attn, {data.name}'
            baseline = f'{name}, {data.name}'
            lead = quoted[ours][0] - quoted[baseline][0]
            claims.append(Claim(ours, baseline, TOP1, lead))
    return Experiment(
        'Table 4: point clouds',
        'From scratch on 1,024 points, without voting. ScanObjectNN is '
        "OBJ_ONLY, which the paper's baselines match. Point-BERT (quoted: "
        '93.19 and 88.10) has no row, as from scratch its classifier is '
        "Point-MAE's encoder. The paper's figures for those two equal the "
        "ones published after pre-training, and Point-MAE's 93.80 with "
        'voting too.',
        _CLOUD_METRICS,
        rows,
        quoted,
        claims,
    )


def _small_pct() -> Experiment:
    lrs = 2e-3, 4e-3, 8e-3
    return Experiment(
        'ModelNet40, small PCT',
        "Table 4's comparison, with a quarter of PCT's width, 256 points "
        "and 10 epochs, which suits a CPU. The paper's lead is that of the "
        'whole PCT.',
        _CLOUD_METRICS,
        {
            label: Row(f'points/pct-small_{attn}_modelnet40', _MODELNET40, lrs)
            for label, attn in [('Offset attention', 'oa'), (_DIC, 'dicattn')]
        },
        claims=[Claim(_DIC, 'Offset attention', TOP1, 1.65)],
    )


def _frontier() -> Experiment:
    ours, control = 'Pyramid', 'Control'
    configs = {
        ours: 'pyramid_dicattn',
        control: 'pyramid_conv',
        'Flat ViT': 'frontier/vit_dicattn',
        'SegFormer-B0': 'frontier/segformer-b0',
        'SegNeXt-T': 'frontier/segnext-t',
        'CGNet': 'frontier/cgnet',
    }
    lrs, rows = (1e-3, 3e-3, 1e-2), dict[str, Row]()
    for data in _CAMVID, _DUBAI:
        for name, config in configs.items():
            rows[f'{name}, {data.name}'] = Row(
                f'{config}_{data.name.lower()}',
                data,
                lrs,
                search_length=200,
                rate_of=rows.get(f'{name}, {_CAMVID.name}'),
                max_seeds=None if name in (ours, control) else 1,
            )
        pyramid = rows[f'{ours}, {data.name}']
        rows[f"{ours} at the rivals' steps, {data.name}"] = replace(
            pyramid,
            variant='800',
            options={'train_cfg.max_iters': 800},
            rate_of=pyramid.searched,
            max_seeds=1,
        )
    costs = dict(train_seconds='Training (s)', inference_ms='Inference (ms)')
    return Experiment(
        'Accuracy for the time',
        'Not in the paper: our pyramid beside the models that one would pick '
        'instead, with one data pipeline, loss and optimiser. The control has '
        'convolutions in place of Dic-Attn. Each model searches its rate for '
        '200 steps on CamVid, and keeps it for Dubai.',
        dict(mIoU='mIoU', mAcc='mPA', **costs),
        rows,
        costs=list(costs),
    )


def _full_camvid() -> Experiment:
    half = _frontier().rows['Pyramid, CamVid']
    row = replace(
        half, config='pyramid-full_dicattn_camvid', rate_of=half, max_seeds=1
    )
    return Experiment(
        'CamVid at full size',
        "Not in the paper: the frontier's pyramid, at its rate, trained for "
        'longer on the full 480x360 frames.',
        _frontier().metrics,
        {'Pyramid, CamVid': row},
        costs=_frontier().costs,
    )


EXPERIMENTS = dict(
    ade20k=_segmenters(
        _ADE20K,
        (1.5e-4, 3e-4, 6e-4),
        'Segmenter-T from scratch. The paper gives differences only, and no '
        'model size.',
    ),
    camvid=_segmenters(
        _CAMVID,
        (2e-3, 4e-3, 8e-3),
        "ADE20K's comparison, with a Segmenter and data small enough for a "
        "CPU. The paper has no CamVid result: its leads here are ADE20K's.",
    ),
    table2=_table2(),
    fig2=depth_and_atoms(512),
    ablation=ablation(l1s=(0.3, 1.2)),
    table3=_table3(),
    table4=_table4(),
    modelnet40=_small_pct(),
    compact=_compact(),
    frontier=_frontier(),
    camvid480=_full_camvid(),
)
