"""Tiny pretrained models, saved as their own libraries save them."""

import json
from pathlib import Path

import torch

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]


def randomise(model):
    """Leave no bias at 0 and no scale at 1, where a mix-up would not show."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            noise = torch.randn(weight.shape, generator=generator)
            is_matrix = weight.ndim > 1 and len(weight) > 1
            scale = weight[0].numel() ** -0.5 if is_matrix else 0.3
            weight.add_(noise * scale)
    return model.eval()


def save_transformers(folder, name, **options):
    """Save a class of transformers, such as 'ViTModel', and return it."""
    import transformers

    kind = getattr(transformers, name)
    settings = dict(
        image_size=32,
        patch_size=8,
        hidden_size=16,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=40,
    )
    model = randomise(kind(kind.config_class(**settings | options)))
    model.save_pretrained(folder)
    processor = json.dumps(dict(image_mean=MEAN, image_std=STD))
    Path(folder, 'preprocessor_config.json').write_text(processor)
    return model


def save_dinov2(folder, **options):
    """3 blocks of width 16, for 32 x 32 images in patches of 8."""
    return save_transformers(folder, 'Dinov2Model', **options)
