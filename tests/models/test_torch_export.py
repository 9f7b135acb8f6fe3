"""One exported graph of the backbone serves every size."""

import numpy as np
import torch
from helpers import assert_near
from mmcv.cnn.bricks.transformer import PatchEmbed
from torch.export import Dim

from mmdicattn import DicAttnViT

DIC = dict(type='mmdicattn.DicAttn')


def test_one_program_serves_every_batch_and_size():
    mixers = [dict(DIC, local=True, steps=2), dict(DIC, coder='ridge')]
    model = DicAttnViT(
        28, 7, 3, 16, 2, attn_cfg=mixers, num_register_tokens=2
    ).eval()
    free = dict.fromkeys([0, 2, 3], Dim.DYNAMIC)
    # At the model's own size, where eager code takes every shortcut.
    program = torch.export.export(
        model,
        (torch.randn(2, 3, 28, 28),),
        dynamic_shapes=(free,),
        strict=False,
    ).module()
    drawn = np.random.default_rng(0).integers([1, 14, 14], [4, 90, 90], (8, 3))
    for B, H, W in [(1, 28, 28), (1, 14, 14), *drawn.tolist()]:
        images = torch.randn(B, 3, H, W)
        assert_near(f'{H}x{W}', program(images)[0], model(images)[0], 1e-5)


def test_the_stem_pads_as_mmcvs_does():
    stem = DicAttnViT(28, 7, 3, 8, 1).patch_embed
    stock = PatchEmbed(3, 8, kernel_size=7, stride=7, bias=False)
    stock.load_state_dict(stem.state_dict())
    for H, W in np.random.default_rng(0).integers(1, 30, (40, 2)):
        images = torch.randn(1, 3, H, W)
        torch.testing.assert_close(stem(images), stock(images), rtol=0, atol=0)
