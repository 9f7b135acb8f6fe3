"""Each reader is compared with the library that saved the source."""

import hashlib
import json
import os
import random
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

import huggingface_hub
import pytest
import torch
from mmengine import Config
from safetensors.torch import load_file, save_file
from sources import (
    MEAN,
    STD,
    classifier,
    randomise,
    save_dinov2,
    save_openmmlab,
    save_timm,
    save_transformers,
    segmenter,
)

from mmdicattn.runtime.errors import explain
from mmdicattn.workflows.convert.sources import read_source

OURS = dict(
    type='mmdicattn.DicAttnViT',
    attn_cfg=dict(type='mmdicattn.SelfAttention', num_heads=4),
)


def read(name, config=None):
    return read_source(str(name), config and Config(config))


def files_read(name, config=None):
    with mock.patch.object(
        Path, 'open', autospec=True, side_effect=Path.open
    ) as spy:
        read(name, config)
    return {call.args[0] for call in spy.call_args_list}


def refusal(name, config=None):
    """Return the line that the command would print."""
    with pytest.raises((ValueError, FileNotFoundError)) as caught:
        read(name, config)
    message = explain(caught.value)
    assert message and '\n' not in message
    return message


def build(source):
    json.dumps(source.backbone)
    return source.build()


@torch.no_grad()
def assert_matches(source, reference, native, other=(24, 56)):
    """``reference`` gives (B, N, C) tokens, of which the last are patches."""
    assert source.args['img_size'] == native
    sized = [(source.resized(other), other)] if other else []
    for model, size in [(source, native), *sized]:
        images = torch.randn(1, source.backbone['in_channels'], *size)
        ours = build(model)(images)[0].flatten(2).mT
        error = (ours - reference(images)[:, -ours.shape[1] :]).abs().max()
        print(f'{size}: {error:.1e}')
        assert error < 1e-4, size


def of_transformers(model):
    options = {}
    if 'dinov2' not in model.config.model_type:
        options.update(interpolate_pos_encoding=True)
    return lambda x: model.base_model(x, **options).last_hidden_state


def of_timm(model):
    def tokens(images):
        model.set_input_size(images.shape[2:])
        return model.forward_features(images)

    return tokens


def of_openmmlab(model):
    model.backbone.out_type = 'featmap'
    return lambda images: model.backbone(images)[-1].flatten(2).mT


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(path, change):
    tensors = {key: value.clone() for key, value in load_file(path).items()}
    change(tensors)
    save_file(tensors, path)


def modules(tensors):
    return {key.split('.')[0] for key in tensors}


@pytest.mark.parametrize(
    'name, options, unused',
    [
        ('ViTModel', dict(qkv_bias=False, num_channels=1), {'pooler'}),
        (
            'ViTForImageClassification',
            dict(layer_norm_eps=0.1),
            {'classifier'},
        ),
        (
            'ViTForMaskedImageModeling',
            dict(encoder_stride=2),
            {'vit', 'decoder'},
        ),
        (
            'DeiTForImageClassificationWithTeacher',
            {},
            {'cls_classifier', 'distillation_classifier'},
        ),
        ('Dinov2Model', dict(mlp_ratio=3), {'embeddings'}),
        (
            'Dinov2WithRegistersForImageClassification',
            dict(num_register_tokens=3),
            {'dinov2_with_registers', 'classifier'},
        ),
    ],
)
def test_transformers(tmp_path, name, options, unused):
    model = save_transformers(tmp_path, name, **options)
    source = read(tmp_path)
    assert_matches(source, of_transformers(model), (32, 32))
    assert modules(source.others) == unused
    assert files_read(tmp_path) == set(tmp_path.iterdir())
    assert source.statistics['mean'] == pytest.approx([255 * x for x in MEAN])
    assert source.statistics['std'] == pytest.approx([255 * x for x in STD])
    # transformers can also save the names that the model has in memory.
    save_file(model.state_dict(), tmp_path / 'model.safetensors')
    assert_matches(read(tmp_path), of_transformers(model), (32, 32))


@pytest.mark.parametrize('seed', range(8))
def test_any_shape_of_vit(tmp_path, seed):
    draw = random.Random(seed).randint
    heads, patch = draw(1, 4), draw(2, 7)
    native = draw(1, 5) * patch, draw(1, 5) * patch
    model = save_timm(
        tmp_path,
        img_size=native,
        patch_size=patch,
        embed_dim=heads * draw(3, 15),
        num_heads=heads,
        depth=draw(1, 3),
        mlp_ratio=draw(50, 400) / 100,
        reg_tokens=draw(0, 2),
        no_embed_class=bool(draw(0, 1)),
        init_values=draw(0, 1),
    )
    other = draw(1, 8) * patch, draw(1, 8) * patch
    assert_matches(read(tmp_path), of_timm(model), native, other)


def test_an_mlp_width_that_rounding_would_lose(tmp_path):
    assert int(15 / 22 * 22) == 14
    save_transformers(
        tmp_path, 'ViTModel', hidden_size=22, intermediate_size=15
    )
    build(read(tmp_path))


@pytest.mark.parametrize('form', ['shards', 'bin', 'float16', 'bfloat16'])
def test_forms_of_weights(tmp_path, form):
    model = save_dinov2(tmp_path)
    (tmp_path / 'model.safetensors').unlink()
    if form == 'shards':
        model.save_pretrained(tmp_path, max_shard_size='20KB')
        assert len(list(tmp_path.glob('*.safetensors'))) > 1
    elif form == 'bin':
        torch.save(model.state_dict(), tmp_path / 'pytorch_model.bin')
    else:
        model.to(getattr(torch, form)).save_pretrained(tmp_path)
    source = read(tmp_path)
    assert_matches(source, of_transformers(model.float()), (32, 32))
    assert files_read(tmp_path) == set(tmp_path.iterdir())


def test_statistics_follow_the_processor(tmp_path):
    save_dinov2(tmp_path)
    path = tmp_path / 'preprocessor_config.json'
    edit_json(path, image_mean=0.5, rescale_factor=0.01)
    assert read(tmp_path).statistics['mean'] == [50] * 3
    edit_json(path, do_normalize=False, do_rescale=False)
    assert read(tmp_path).statistics == dict(mean=[0] * 3, std=[1] * 3)
    path.unlink()
    assert read(tmp_path).statistics['mean'] == pytest.approx(
        [123.675, 116.28, 103.53]
    )
    newer = dict(image_processor=dict(image_mean=[0.2] * 3, image_std=0.1))
    (tmp_path / 'processor_config.json').write_text(json.dumps(newer))
    assert read(tmp_path).statistics == dict(mean=[51] * 3, std=[25.5] * 3)


@pytest.mark.parametrize('text', [None, '{}'])
def test_a_vit_without_statistics_gets_its_librarys(tmp_path, text):
    from transformers import ViTConfig, ViTModel

    sizes = dict(hidden_size=8, intermediate_size=8, num_attention_heads=1)
    ViTModel(ViTConfig(num_hidden_layers=1, **sizes)).save_pretrained(tmp_path)
    if text:
        (tmp_path / 'preprocessor_config.json').write_text(text)
    assert [*read(tmp_path).statistics.values()] == [[127.5] * 3] * 2


@pytest.mark.parametrize(
    'architecture, options, unused',
    [
        ('vit_tiny_patch16_224', {}, {'head'}),
        (
            'vit_tiny_patch16_224',
            dict(qkv_bias=False, proj_bias=False),
            {'head'},
        ),
        ('deit_tiny_distilled_patch16_224', {}, {'head', 'head_dist'}),
        ('deit3_small_patch16_224', {}, {'head'}),
        ('vit_small_patch14_reg4_dinov2', {}, set()),
        ('vit_wee_patch16_reg1_gap_256', {}, {'head', 'fc_norm'}),
        ('vit_base_patch16_siglip_224', {}, {'attn_pool'}),
        ('vit_base_patch32_clip_224', dict(qk_norm=True), {'head'}),
    ],
)
def test_timm(tmp_path, architecture, options, unused):
    model = save_timm(tmp_path, architecture, **options)
    source = read(tmp_path)
    assert_matches(source, of_timm(model), (32, 48))
    assert modules(source.others) == unused
    assert source.statistics['std'] == pytest.approx([255 * x for x in STD])


OPENMMLAB = dict(
    mmseg=segmenter(norm_cfg=dict(type='LN', eps=0.1), patch_bias=True),
    mmseg_bare=segmenter(
        with_cls_token=False,
        qkv_bias=False,
        final_norm=False,
        interpolate_mode='bilinear',
    ),
    mmpretrain=classifier(layer_scale_init_value=0.5),
    mmpretrain_bare=classifier(
        with_cls_token=False, qkv_bias=False, out_type='avg_featmap'
    ),
    mmpretrain_partial_patch=classifier(img_size=(12, 60)),
    mmpretrain_distilled=classifier(type='DistilledVisionTransformer'),
    ours=segmenter(**OURS, num_register_tokens=2, layer_scale_init_value=1),
    ours_conv=segmenter(**OURS, stem='conv', with_cls_token=False),
)


@pytest.mark.parametrize('name', OPENMMLAB)
def test_openmmlab(tmp_path, name):
    path = tmp_path / 'model.pth'
    model = save_openmmlab(path, OPENMMLAB[name])
    for config in (None, OPENMMLAB[name]):
        source = read(path, config)
        assert_matches(source, of_openmmlab(model), (16, 64))
        if 'mmseg' not in name:  # It resizes only for another patch count.
            assert_matches(source, of_openmmlab(model), (16, 64), (32, 32))
        heads = {k for k in model.state_dict() if 'head.' in k}
        assert heads and heads <= set(source.others)
        assert source.statistics == dict(mean=[10, 20, 30], std=[40, 50, 60])
        assert files_read(path, config) == {path}


def test_a_named_arch_of_mmpretrain(tmp_path):
    model = save_openmmlab(tmp_path / 'a.pth', classifier(arch='deit-tiny'))
    assert_matches(
        read(tmp_path / 'a.pth'), of_openmmlab(model), (16, 64), None
    )


def test_weights_without_a_config(tmp_path):
    path = tmp_path / 'model.pth'
    model = save_openmmlab(path, segmenter())
    wrapped = {f'module.{k}': v for k, v in model.state_dict().items()}
    for tensors in (wrapped, model.backbone.state_dict()):
        torch.save(tensors, path)
        assert '--source-config' in refusal(path)
        assert_matches(read(path, segmenter()), of_openmmlab(model), (16, 64))


def test_the_grid_of_initial_weights_is_not_the_configs(tmp_path):
    path = tmp_path / 'model.pth'
    model = save_openmmlab(path, segmenter(img_size=24, patch_bias=True))
    assert '9 positions for its grid of 2 x 8' in refusal(path, segmenter())
    torch.save(model.backbone.state_dict(), path)
    assert_matches(read(path, segmenter()), of_openmmlab(model), (24, 24))
    model = save_openmmlab(path, segmenter(**OURS))
    source = read(path, segmenter(**OURS, img_size=32))
    assert_matches(source, of_openmmlab(model), (16, 64))


def test_the_users_config_comes_first(tmp_path):
    save_openmmlab(tmp_path / 'a.pth', segmenter())
    source = read(tmp_path / 'a.pth', segmenter(num_heads=2))
    assert source.args['num_heads'] == 2


@pytest.mark.parametrize('swaps', [False, True])
def test_a_source_takes_rgb_however_it_was_trained(tmp_path, swaps):
    config = segmenter()
    config['model']['data_preprocessor'].update(bgr_to_rgb=swaps)
    pipeline = [dict(type='LoadImageFromFile')]
    config.update(train_dataloader=dict(dataset=dict(pipeline=pipeline)))
    model = save_openmmlab(tmp_path / 'a.pth', config)
    source = read(tmp_path / 'a.pth')
    rgb = torch.rand(3, 16, 64) * 255
    theirs = model.data_preprocessor(dict(inputs=[rgb.flip(0)]))['inputs']
    mean, std = torch.tensor([*source.statistics.values()])[..., None, None]
    ours = build(source)((rgb[None] - mean) / std)
    torch.testing.assert_close(ours, model.backbone(theirs), atol=1e-4, rtol=0)


def test_resizing_leaves_the_source_alone(tmp_path):
    save_dinov2(tmp_path)
    source = read(tmp_path)
    assert source.resized((50, 70)).grid == [6, 9]
    assert source.state['pos_embed'].shape[1] == 1 + 4 * 4
    assert source.args['img_size'] == (32, 32)


@pytest.mark.parametrize(
    'changes, cause',
    [
        (dict(model_type='swin'), "'swin' is not supported"),
        (dict(model_type='bert'), "'bert' is not supported"),
        (dict(use_swiglu_ffn=True), 'SwiGLU'),
        (dict(hidden_act='gelu_new'), 'gelu_new'),
        (dict(patch_size=[8, 4]), 'patches of 8 x 4'),
        (dict(architecture='resnet18'), 'ResNet'),
        (dict(architecture='vit_base_patch16_rope_224'), 'Eva'),
        (dict(architecture='vit_base_r50_s16_224'), 'HybridEmbed'),
        (dict(architecture='vit_next'), 'is a vit_next'),
        *(
            (dict(architecture='test_vit', model_args=args), cause)
            for args, cause in [
                (dict(norm_layer='rmsnorm'), 'RmsNorm'),
                (dict(pos_embed='none'), 'no learned positions'),
            ]
        ),
    ],
)
def test_refused_from_the_config_alone(tmp_path, changes, cause):
    config = dict(model_type='dinov2', pretrained_cfg={}) | changes
    (tmp_path / 'config.json').write_text(json.dumps(config))
    assert cause in refusal(tmp_path).replace(str(tmp_path), '')


@pytest.fixture(scope='module')
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp('openmmlab')
    for make in (segmenter, classifier):
        save_openmmlab(folder / f'{make.__name__}.pth', make())
    return folder


@pytest.mark.parametrize(
    'make, changes, cause',
    [
        (segmenter, dict(type='SwinTransformer'), 'SwinTransformer is not'),
        (segmenter, dict(pre_norm=True), 'pre_norm=True'),
        (segmenter, dict(act_cfg=dict(type='ReLU')), 'ReLU'),
        (segmenter, dict(norm_cfg=dict(type='BN')), 'BN'),
        (segmenter, dict(rope=True), 'rope=True'),
        (segmenter, dict(num_heads=3), 'does not divide'),
        (segmenter, dict(num_layers=1), 'num_layers is 2, not 1'),
        (segmenter, dict(embed_dims=32), 'embed_dims is 16, not 32'),
        (classifier, dict(arch='tiniest'), 'cannot be understood'),
        (segmenter, dict(OURS, attn_cfg=dict(type='BiLSTM')), 'BiLSTM'),
        (classifier, dict(type='DeiT3'), "timm's deit3"),
        (classifier, dict(patch_cfg=dict(stride=4)), 'stride=4'),
        (classifier, dict(layer_cfgs=dict(ffn_type='swiglu_fused')), 'swiglu'),
    ],
)
def test_refused_backbones(checkpoints, make, changes, cause):
    path = checkpoints / f'{make.__name__}.pth'
    assert cause in refusal(path, make(**changes))


def test_files_of_other_kinds(tmp_path):
    path = tmp_path / 'a.pth'
    save_openmmlab(path, segmenter(type='mmdicattn.DicAttnViT'))
    assert 'Dic-Attn already' in refusal(path)
    assert 'one of the .pth files' in refusal(tmp_path)
    torch.save({'conv1.weight': torch.ones(1)}, path)
    assert 'conv1.weight but no pos_embed' in refusal(path)
    torch.save(dict(epoch=1), path)
    assert 'no weights' in refusal(path)
    for save in (save_dinov2, save_timm):
        save(tmp_path)
        assert 'a folder with' in refusal(tmp_path / 'model.safetensors')
    assert 'not a config' in refusal(tmp_path / 'config.json')
    assert '--source-config is for' in refusal(tmp_path, segmenter())


@pytest.mark.parametrize(
    'change, cause',
    [
        (lambda x: x.update({'embeddings.rope': torch.ones(1)}), 'for rope'),
        (lambda x: x.pop('encoder.layer.1.mlp.fc1.bias'), 'lack blocks.1.mlp'),
        (lambda x: x.update({'layernorm.bias': torch.ones(3)}), 'not (16,)'),
        (lambda x: x.pop('layernorm.bias'), 'lack norm.bias'),
        (lambda x: x.pop('embeddings.cls_token'), '17 positions'),
        (lambda x: x['layernorm.bias'].fill_(torch.nan), 'NaN'),
        (
            lambda x: x.update({'layernorm.bias': torch.ones(16).char()}),
            'norm.bias quantised',
        ),
    ],
)
def test_no_tensor_is_dropped_or_made_up(tmp_path, change, cause):
    save_dinov2(tmp_path)
    edit_weights(tmp_path / 'model.safetensors', change)
    assert cause in refusal(tmp_path)


def test_damaged_and_missing_files(tmp_path):
    model = save_dinov2(tmp_path)
    torch.save(model.state_dict(), tmp_path / 'pytorch_model.bin')
    for path in tmp_path / 'model.safetensors', tmp_path / 'pytorch_model.bin':
        for content in (path.read_bytes()[:-100], b''):
            path.write_bytes(content)
            assert f'{path} is' in refusal(tmp_path)
            assert 'is damaged' in refusal(path).replace('truncated or ', '')
        path.write_text('version https://git-lfs.github.com/spec/v1\n')
        assert 'git lfs pull' in refusal(tmp_path)
        path.unlink()
    assert 'has no model.safetensors' in refusal(tmp_path)
    model.save_pretrained(tmp_path, max_shard_size='20KB')
    shard = max(tmp_path.glob('*.safetensors'))
    shard.unlink()
    assert f'has no {shard.name}' in refusal(tmp_path)
    (tmp_path / 'config.json').write_text('{"model_ty')
    assert 'config.json is truncated' in refusal(tmp_path)
    (tmp_path / 'config.json').unlink()
    assert 'has no config.json' in refusal(tmp_path)


def test_a_checkpoint_runs_no_code(tmp_path):
    path, marker = tmp_path / 'a.pth', tmp_path / 'marker'
    model = save_openmmlab(path, segmenter())
    saved = torch.load(path)
    code, text = f'open({str(marker)!r}, "w")', saved['meta']['cfg']

    def record(text):
        torch.save(dict(saved, meta=dict(cfg=text)), path)

    record(f'{code}\nx = {code}\ncustom_imports = dict(imports="a")\n{text}')
    assert_matches(read(path), of_openmmlab(model), (16, 64))
    record(text.replace('final_norm=True', f'final_norm={code}'))
    assert '--source-config' in refusal(path)
    record(text[:-9])
    assert '--source-config' in refusal(path)

    class Marker:
        def __reduce__(self):
            return open, (str(marker), 'w')

    torch.save(dict(saved, meta=Marker()), path)
    assert 'more than weights' in refusal(path)
    assert not marker.exists()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serve the folders in tmp_path/owner as the hub; list what is asked."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repo, _, rest = self.path[1:].partition('/resolve/')
            revision, name = rest.split('/')
            asked.append((revision, name))
            path, is_known = tmp_path / repo / name, revision != 'typo'
            self.body = path.read_bytes() if path.is_file() else b''
            status = 200 if self.body and is_known else 404
            self.send_response(503 if repo == 'me/busy' else status)
            if status == 404 and repo not in ('me/busy', 'me/mirrored'):
                kind = 'Entry' if (tmp_path / repo).is_dir() else 'Repo'
                kind = kind if is_known else 'Revision'
                self.send_header('X-Error-Code', f'{kind}NotFound')
            self.send_header('X-Repo-Commit', 'a' * 40)
            self.send_header('ETag', hashlib.sha1(self.body).hexdigest())
            self.send_header('Content-Length', len(self.body))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

    with HTTPServer(('127.0.0.1', 0), Handler) as server:
        endpoint = dict(endpoint=f'http://127.0.0.1:{server.server_port}')
        cache = dict(cache_dir=tmp_path / 'cache')
        for name, options in dict(
            hf_hub_url=endpoint,
            get_hf_file_metadata=dict(token=False),
            hf_hub_download=dict(endpoint, **cache, token=False),
            try_to_load_from_cache=cache,
        ).items():
            local = partial(getattr(huggingface_hub, name), **options)
            monkeypatch.setattr(huggingface_hub, name, local)
        monkeypatch.setattr(
            'timm.models._hub.hf_hub_download', huggingface_hub.hf_hub_download
        )
        monkeypatch.setattr(huggingface_hub.constants, 'HF_HUB_OFFLINE', False)
        monkeypatch.setenv('no_proxy', '127.0.0.1')
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield asked
        server.shutdown()


def test_names_on_the_hub(tmp_path, hub, monkeypatch):
    model = save_dinov2(tmp_path / 'me/dino')
    assert_matches(read('me/dino'), of_transformers(model), (32, 32))
    assert {x for x, name in hub if name != 'config.json'} == {'a' * 40}
    assert 'cannot be fetched' in refusal('me/typo')
    assert 'dino@typo is not' in refusal('me/dino@typo')
    hub.clear()
    assert '503' in refusal('me/busy') and len(hub) == 1
    save_dinov2(tmp_path / 'me/giant', use_swiglu_ffn=True)
    hub.clear()
    assert 'SwiGLU' in refusal('me/giant')
    assert {name for _, name in hub} == {'config.json'}
    monkeypatch.setattr(huggingface_hub.constants, 'HF_HUB_OFFLINE', True)
    assert_matches(read('me/dino'), of_transformers(model), (32, 32))
    assert 'cannot be fetched' in refusal('me/other')


def test_a_mirror_need_not_say_why_a_file_is_missing(tmp_path, hub):
    save_dinov2(tmp_path / 'me/mirrored')
    assert read('me/mirrored').statistics['mean'] == [255 * x for x in MEAN]


def test_names_of_timm(tmp_path, hub):
    import timm  # It is slow to import.

    name = 'test_vit.r160_in1k'
    model = randomise(timm.create_model(name))
    folder = tmp_path / 'timm' / name
    timm.models.save_for_hf(model, folder, safe_serialization=True)
    assert 'not a model of timm' in refusal('test_vit.r160_in2k')
    assert not hub
    assert 'cannot be fetched' in refusal('resnet18.a1_in1k')
    for spelling in ('test_vit', name, f'timm/{name}', f'hf-hub:timm/{name}'):
        source = read(spelling)
        assert_matches(source, of_timm(model), (160, 160), None)
        assert source.statistics['mean'] == pytest.approx(
            [255 * x for x in model.pretrained_cfg['mean']]
        )


@pytest.mark.parametrize(
    'name', ['./vit', '/no/vit', 'a/b/c', 'vit/', 'runs/last.pth', 'last.pth']
)
def test_a_mistyped_path_is_not_looked_up(hub, name):
    assert 'There is no file or folder' in refusal(name)
    assert not hub


@pytest.mark.skipif(
    not os.environ.get('MMDICATTN_TEST_HUB'),
    reason='set MMDICATTN_TEST_HUB=1 to download 500 MB of real models',
)
@pytest.mark.parametrize(
    'name, side, other',
    [
        ('facebook/dinov2-small', 518, (252, 336)),
        ('facebook/dinov2-with-registers-small', 518, (252, 336)),
        ('google/vit-base-patch16-224', 224, (256, 336)),
    ],
)
def test_real_models(name, side, other):
    from transformers import AutoModel  # It is slow to import.

    reference = of_transformers(AutoModel.from_pretrained(name).eval())
    assert_matches(read(name), reference, (side, side), other)
