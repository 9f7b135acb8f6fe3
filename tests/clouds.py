"""Made-up clouds, and the files that hold them."""

import numpy as np

# A rod stands upright, so that its class depends on the up axis, y.
SIDES = dict(ball=(1, 1, 1), beam=(0.1, 0.1, 1), rod=(0.1, 1, 0.1))
DATA = """
points = [
    dict(type='mmdicattn.SamplePoints', num_points=64),
    dict(type='mmdicattn.NormalizePoints'),
    dict(type='PackInputs', input_key='points'),
]
train_dataloader = val_dataloader = test_dataloader = dict(
    batch_size=6,
    num_workers=0,
    dataset=dict(
        type='mmdicattn.PointFolder', data_root='shapes', pipeline=points
    ),
)
randomness = dict(seed=0)
default_hooks = dict(logger=dict(interval=1))
"""
TINY = f"""{DATA}
model = dict(
    backbone=dict(
        embed_dims=16, num_layers=2, num_centres=(32, 16), num_neighbours=8
    ),
    head=dict(in_channels=64, mid_channels=[16], num_classes=3),
)
optim_wrapper = dict(optimizer=dict(lr=0.015))
train_cfg = dict(max_epochs=12, val_interval=12)
"""


def cloud(kind, rng, count=80):
    points = rng.normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1)[:, None] * SIDES[kind]


def lines(points, separator=' '):
    return [separator.join(map(repr, row)) for row in points.tolist()]


def write_ply(path, points, binary=False):
    form = 'binary_little_endian' if binary else 'ascii'
    header = ['ply', f'format {form} 1.0', f'element vertex {len(points)}']
    header += [f'property double {axis}' for axis in 'xyz'] + ['end_header']
    text = '\n'.join([*lines(points), '']).encode()
    body = points.astype('<f8').tobytes() if binary else text
    path.write_bytes('\n'.join([*header, '']).encode() + body)


def write_off(path, points, faces=(), joined=False):
    gap = '' if joined else '\n'
    rows = [f'OFF{gap}{len(points)} {len(faces)} 0', *lines(points)]
    rows += [' '.join(map(str, [len(face), *face])) for face in faces]
    path.write_text('\n'.join([*rows, '']))


def write_xyz(path, points):
    path.write_text('\n'.join(lines(points)))


WRITERS = dict(npy=np.save, off=write_off, ply=write_ply, xyz=write_xyz)


def write_shapes(root):
    rng = np.random.default_rng(0)
    for split, count in ('train', 8), ('test', 3):
        for kind in SIDES:
            (folder := root / split / kind).mkdir(parents=True)
            for i, (suffix, write) in zip(
                range(count), [*WRITERS.items()] * 2, strict=False
            ):
                write(folder / f'{i}.{suffix}', cloud(kind, rng))
