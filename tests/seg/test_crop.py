import numpy as np
import pytest
from mmseg.datasets import transforms

from mmdicattn.seg import RandomCrop


@pytest.mark.parametrize('dtype', ['uint8', 'int16'])
@pytest.mark.parametrize(
    'options',
    [
        dict(crop_size=8),
        dict(crop_size=8, cat_max_ratio=0.75),
        dict(crop_size=(40, 6), cat_max_ratio=0.5, ignore_index=1),
        dict(crop_size=4, cat_max_ratio=0.01, ignore_index=-1),
    ],
    ids=['any', 'mixed', 'taller_than_the_image', 'never_mixed_enough'],
)
def test_a_seed_gives_mmsegs_crop_and_leaves_the_same_state(options, dtype):
    rng = np.random.default_rng(0)
    for seed in range(40):
        labels = rng.choice([0, 1, 7, 255], (3, 4)).repeat(9, 0).repeat(9, 1)
        sample = dict(
            img=rng.random((*labels.shape, 3)),
            gt_seg_map=labels.astype(dtype),
            seg_fields=['gt_seg_map'],
        )
        results = []
        for kind in RandomCrop, transforms.RandomCrop:
            np.random.seed(seed)
            results.append((kind(**options)(dict(sample)), np.random.rand()))
        np.testing.assert_equal(*results)
