"""TimmEncoder is compared with timm's own model, on timm's own input."""

import copy
import pickle
import socket
import time

import huggingface_hub
import pytest
import timm
import torch
import torch.nn.functional as F
from encoders import COMMIT, TINY, put_in_hub_cache, save_encoder
from mmengine import ConfigDict
from mmengine.registry import MODELS, init_default_scope

from mmdicattn import TimmEncoder
from mmdicattn.models.encoder import MEAN, STD

FAMILIES = dict(
    test_vit=TINY,
    vit_small_patch14_dinov2=dict(embed_dim=12, depth=2, img_size=28),
    vit_small_patch16_dinov3=dict(embed_dim=24, depth=2),
    test_convnext={},
    test_resnet={},
    mobilenetv3_small_050={},
    swin_tiny_patch4_window7_224=dict(embed_dim=12, depths=(2, 1, 1, 1)),
    beit_base_patch16_224=dict(embed_dim=12, depth=2, img_size=32),
    densenet121=dict(block_config=(1, 1, 1, 1), growth_rate=4),
)


def normalised(pixels, mean, std):
    mean, std = (torch.tensor(x).view(-1, 1, 1) for x in (mean, std))
    return (pixels - mean) / std


def loaded(name, **options):
    encoder = TimmEncoder(str(name), **options)
    encoder.init_weights()
    return encoder.eval()


def timm_maps(model, x):
    model.set_input_size(x.shape[2:])
    return model.forward_intermediates(x, norm=True, intermediates_only=True)


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    folder = tmp_path / 'hub'
    monkeypatch.setattr(huggingface_hub.constants, 'HF_HUB_CACHE', folder)
    return folder


@pytest.mark.parametrize('name', FAMILIES)
def test_any_family_takes_any_size_and_trains_all_that_it_uses(name):
    encoder = TimmEncoder(name, False, FAMILIES[name])
    for size in torch.randint(1, 90, (3, 2)).tolist():
        maps = encoder(torch.randn(2, 3, *size))
        assert [x.shape[:2] for x in maps] == [(2, C) for C in encoder.widths]
        covered = {
            (x.shape[2] * stride, x.shape[3] * stride)
            for x, stride in zip(maps, encoder.strides, strict=True)
        }
        assert len(covered) == 1
    sum(x.sum() for x in maps).backward()
    for key, weight in encoder.named_parameters():
        assert weight.requires_grad == (weight.grad is not None), key


@pytest.mark.parametrize('given', [(MEAN, STD), ([127.5] * 3, [60] * 3)])
def test_the_weights_get_their_own_normalisation(tmp_path, given):
    model, pixels = save_encoder(tmp_path), 255 * torch.rand(2, 3, 32, 32)
    own = normalised(pixels / 255, (0.3, 0.5, 0.7), (0.2, 0.3, 0.4))
    options = dict(mean=given[0], std=given[1])
    x = normalised(pixels, *given)
    maps = loaded(tmp_path, **options)(x)
    torch.testing.assert_close(
        [*maps], timm_maps(model, own), atol=1e-4, rtol=0
    )
    (vector,) = loaded(tmp_path, pooled=True, **options)(x)
    expected = model.forward_head(model.forward_features(own), pre_logits=True)
    torch.testing.assert_close(vector, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    'count, seen', [(1, [0, 0, 0]), (2, [0, 1, 0]), (6, [0, 1, 2])]
)
def test_the_weights_see_the_first_three_bands(tmp_path, count, seen):
    model, x = save_encoder(tmp_path), torch.randn(1, count, 32, 32)
    encoder = loaded(tmp_path, in_channels=count, mean=None, with_image=True)
    image, *maps = encoder(x)
    assert image is x
    torch.testing.assert_close(maps, timm_maps(model, x[:, seen]))
    if count > 3:  # Fine-tuning can bring in the others.
        maps[-1].square().mul(torch.rand_like(maps[-1])).sum().backward()
        assert encoder.bands.weight.grad[:, 3:].all()


def test_zoom_enlarges_the_image(tmp_path):
    model, x = save_encoder(tmp_path), torch.randn(1, 3, 20, 23)
    enlarged = F.interpolate(x, (32, 32), mode='bilinear')
    maps = loaded(tmp_path, zoom=1.5, mean=None)(x)
    torch.testing.assert_close([*maps], timm_maps(model, enlarged))


@pytest.mark.parametrize('revision', ['', '@main', f'@{COMMIT}'])
def test_a_hub_name_is_pinned_to_its_commit(hub_cache, revision):
    model = put_in_hub_cache(hub_cache, 'someone/tiny')
    encoder = loaded(f'hf-hub:someone/tiny{revision}')
    assert encoder.source['pretrained'] == f'hf-hub:someone/tiny@{COMMIT}'
    assert encoder.network.model.pos_embed.equal(model.pos_embed)
    hub_cache.rename(hub_cache.with_name('gone'))
    TimmEncoder(**encoder.source).load_state_dict(encoder.state_dict())


def test_a_timm_name_finds_its_hub_name(hub_cache):
    repo = timm.get_pretrained_cfg('test_resnet').hf_hub_id
    model = put_in_hub_cache(hub_cache, repo, name='test_resnet')
    encoder = loaded('test_resnet')
    assert encoder.source['pretrained'] == f'hf-hub:{repo}@{COMMIT}'
    assert encoder.network.model.bn1.weight.equal(model.bn1.weight)
    assert encoder.network.model.conv1[0].weight.equal(model.conv1[0].weight)


def test_without_a_network_the_error_names_the_ways_on(hub_cache, monkeypatch):
    encoder, constants = TimmEncoder('test_resnet'), huggingface_hub.constants
    monkeypatch.setattr(constants, 'HF_HUB_OFFLINE', False)
    monkeypatch.setattr(time, 'sleep', lambda _: pytest.fail('It retries.'))
    with socket.socket() as closed:
        closed.bind(('127.0.0.1', 0))
        address = f'http://127.0.0.1:{closed.getsockname()[1]}'
        monkeypatch.setattr(
            huggingface_hub, 'hf_hub_url', lambda *_, **k: address
        )
        with pytest.raises(
            ValueError, match='local folder.*--backbone pyramid'
        ):
            encoder.init_weights()


@pytest.mark.parametrize(
    'name, options, message',
    [
        ('resnet19', {}, 'neither a model of timm'),
        ('resnet18.typo', {}, 'not a model of timm'),
        ('test_resnet', dict(out_indices=9), 'out_indices must name'),
        ('test_resnet', dict(zoom=0), 'zoom must be'),
        ('test_resnet', dict(cache_mib=-1), 'cache_mib must be'),
        ('test_resnet', dict(pretrained='./vit'), 'Cannot load|not those of'),
        ('./other', {}, "not one of timm's"),
    ],
)
def test_refusals(tmp_path, monkeypatch, name, options, message):
    monkeypatch.chdir(tmp_path)
    save_encoder(tmp_path / 'vit')
    (tmp_path / 'other').mkdir()
    (tmp_path / 'other/config.json').write_text('{"model_type": "vit"}')
    with pytest.raises(ValueError, match=message):
        loaded(name, **options)


def frozen_and_its_calls(**options):
    encoder, calls = (
        TimmEncoder('test_resnet', False, frozen=True, **options),
        [],
    )
    encoder.network.register_forward_hook(
        lambda *x: calls.append(len(x[1][0]))
    )
    return encoder, calls


def test_a_frozen_encoder_encodes_each_image_once():
    (encoder, calls), x = frozen_and_its_calls(), torch.randn(3, 3, 32, 32)
    before = copy.deepcopy(encoder.state_dict())
    plain = encoder.eval()(x)
    assert not len(encoder.cache)  # Predicting keeps nothing.
    first, again = encoder.train()(x), encoder(x[[2, 0]])
    encoder.eval()(x)
    assert calls == [3, 1, 1, 1]
    torch.testing.assert_close(first, plain)
    assert all(a[[2, 0]].equal(b) for a, b in zip(first, again, strict=True))
    torch.testing.assert_close(encoder.state_dict(), before, atol=0, rtol=0)


def test_the_cache_follows_the_pixels_the_weights_and_the_precision():
    (encoder, calls), x = frozen_and_its_calls(), torch.randn(1, 3, 32, 32)
    first = encoder(x)[0]
    with torch.autocast('cpu', torch.bfloat16):
        assert encoder(x)[0].dtype == torch.bfloat16
    encoder(x.view(1, 3, 16, 64))
    encoder.load_state_dict(frozen_and_its_calls()[0].state_dict())
    assert not encoder(x)[0].equal(first)
    x[0, 2, 31, 31] += 1
    encoder(x)
    assert len(calls) == 5


def test_the_cache_is_bounded_and_never_saved():
    encoder = TimmEncoder('test_resnet', False, frozen=True, cache_mib=0.05)
    maps = encoder(x := torch.randn(9, 3, 32, 32))
    assert len(encoder.cache) == 0.05 * 2**20 // sum(m[0].nbytes for m in maps)
    assert 0 < len(encoder.cache) < 9
    assert all(map(torch.equal, maps, encoder(x)))
    assert not len(pickle.loads(pickle.dumps(encoder)).cache)


def test_an_attack_gets_gradients_through_a_frozen_encoder():
    encoder, x = frozen_and_its_calls()[0], torch.randn(1, 3, 32, 32)
    encoder(x)
    encoder(x.requires_grad_())[-1].sum().backward()
    assert x.grad.any()


@pytest.mark.parametrize('head', ['UPerHead', 'SegformerHead'])
@pytest.mark.parametrize('name', ['test_vit', 'test_resnet'])
def test_under_mmsegs_heads(name, head):
    init_default_scope('mmseg')
    backbone = dict(
        model_name=name, model_args=FAMILIES[name], pretrained=False
    )
    widths = TimmEncoder(**backbone).widths
    head = dict(type=head, in_channels=widths, channels=8)
    model = dict(
        type='EncoderDecoder',
        backbone=dict(backbone, type='mmdicattn.TimmEncoder'),
        decode_head=dict(head, in_index=[0, 1, 2, 3], num_classes=3),
        test_cfg=ConfigDict(mode='whole'),
    )
    (sample,) = MODELS.build(model).eval().predict(torch.randn(1, 3, 50, 70))
    assert sample.seg_logits.data.shape == (3, 50, 70)
