"""Tiny random encoders, saved as timm saves its pretrained ones."""

import timm
import torch

COMMIT = '0123456789' * 4
TINY = dict(embed_dim=16, depth=4, num_heads=2, patch_size=16, img_size=32)


def save_encoder(folder, name='test_vit', mean=(0.3, 0.5, 0.7), **args):
    args = args or (TINY if name == 'test_vit' else {})
    overlay = dict(mean=mean, std=(0.2, 0.3, 0.4)[: len(mean)] + mean[3:])
    with torch.random.fork_rng():
        torch.manual_seed(len(name))
        model = timm.create_model(name, pretrained_cfg_overlay=overlay, **args)
    timm.models._hub.save_for_hf(
        model, str(folder), model_args=args, safe_serialization=True
    )
    return model.eval()


def put_in_hub_cache(cache, repo, **options):
    """Lay a model out as a finished download leaves it."""
    root = cache / f'models--{repo.replace("/", "--")}'
    (root / 'refs').mkdir(parents=True)
    (root / 'refs/main').write_text(COMMIT)
    return save_encoder(root / 'snapshots' / COMMIT, **options)
