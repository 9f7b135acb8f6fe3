"""replace_attention on the models of transformers and torchvision."""

import pickle

import pytest
import torch
from helpers import assert_near
from torchvision.models import VisionTransformer

from mmdicattn import DicAttn, replace_attention

hf = pytest.importorskip('transformers')
SIZE = dict(hidden_size=16, num_hidden_layers=2, num_attention_heads=2)
SIZE |= dict(image_size=32, patch_size=8)
MIT = dict(num_encoder_blocks=2, depths=[1, 1], hidden_sizes=[16, 16])
MIT |= dict(num_attention_heads=[1, 2], sr_ratios=[2, 1], drop_path_rate=0.0)
MODELS = dict(
    vit=lambda: hf.ViTModel(hf.ViTConfig(**SIZE, intermediate_size=8), False),
    dinov2=lambda: hf.Dinov2Model(
        hf.Dinov2Config(**SIZE, use_mask_token=False)
    ),
    segformer=lambda: hf.SegformerModel(hf.SegformerConfig(**MIT)),
    torchvision=lambda: VisionTransformer(32, 8, 2, 2, 16, 8),
)


@pytest.mark.filterwarnings('ignore:This model gives its head')
@pytest.mark.parametrize('name', MODELS)
def test_each_block_gets_dic_attn_on_its_true_grid(name):
    model, x = MODELS[name]().eval(), torch.randn(2, 3, 32, 32)
    replace_attention(model, local=True)
    adapters = [m for m in model.modules() if hasattr(m, 'dic_attn')]
    assert len(adapters) == 2
    copy = pickle.loads(pickle.dumps(model))
    calls = []
    adapters[0].register_forward_hook(
        lambda _, a, y: calls.append((a[0], y[0]))
    )
    output = model(x)[0]
    assert torch.equal(copy(x)[0], output)

    [(tokens, actual)], layer = calls, DicAttn(16, local=True)
    layer.load_state_dict(adapters[0].dic_attn.state_dict())
    grid = (8, 8) if name == 'segformer' else (4, 4)
    assert_near('update', actual, layer(tokens, grid), 1e-6)
    (output * torch.randn_like(output)).sum().backward()
    assert [k for k, p in model.named_parameters() if p.grad is None] == []


def test_a_head_on_the_class_token_is_warned_of():
    classifier = hf.ViTForImageClassification(hf.ViTConfig(**SIZE))
    for model in classifier, MODELS['torchvision']():
        with pytest.warns(UserWarning, match='only the class token'):
            replace_attention(model)
