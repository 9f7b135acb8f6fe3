import numpy as np
import pytest
from mmseg.datasets import LoadAnnotations
from PIL import Image

from mmdicattn.seg import CamVidDataset


@pytest.mark.parametrize(
    'metainfo, expected',
    [
        (None, [0, 3, 10, 255]),
        (dict(classes=('road', 'sky')), [1, 0, 255, 255]),
    ],
)
def test_void_is_ignored(tmp_path, metainfo, expected):
    Image.fromarray(np.uint8([[0, 3, 10, 11]] * 2)).save(tmp_path / 'a.png')
    dataset = CamVidDataset(
        data_root=str(tmp_path),
        metainfo=metainfo,
        pipeline=[LoadAnnotations()],
    )
    assert dataset[0]['gt_seg_map'][0].tolist() == expected
