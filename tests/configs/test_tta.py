"""``--tta`` is mmseg's own, so that scores compare."""

from pathlib import Path

import mmseg
import numpy as np
import pytest
from helpers import CONFIGS
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from PIL import Image

STOCK = Path(mmseg.__file__).parent / '.mim/configs'


@pytest.mark.parametrize('name', ['ade20k', 'cityscapes'])
def test_the_views_are_those_of_mmseg(name, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 19, (30, 44), np.uint8)
    Image.fromarray(pixels).save(file := str(tmp_path / 'image.png'))
    sample = dict(img_path=file, seg_map_path=file, reduce_zero_label=False)
    views = []
    for root in CONFIGS, STOCK:
        cfg = Config.fromfile(root / f'_base_/datasets/{name}.py')
        with DefaultScope.overwrite_default_scope('mmseg'):
            packed = Compose(cfg.tta_pipeline)(dict(sample, seg_fields=[]))
        views.append([view.tolist() for view in packed['inputs']])
    assert len(views[0]) == 12 and views[0] == views[1]
