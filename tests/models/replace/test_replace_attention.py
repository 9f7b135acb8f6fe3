"""replace_attention on small models of every supported library."""

import copy
import pickle
import threading
import warnings

import mmpretrain.models as cls
import mmseg.models as seg
import pytest
import torch
from helpers import assert_near
from mmcv.cnn.bricks.transformer import MultiheadAttention
from timm.models import SwinTransformer, VisionTransformer
from torch import distributed, nn
from torch.export import Dim, export

from mmdicattn import DicAttn, replace_attention


def seg_vit(**kwargs):
    return seg.VisionTransformer(
        32, 8, embed_dims=16, num_layers=2, num_heads=2, **kwargs
    )


def cls_vit(out_type='featmap', **kwargs):
    arch = dict(
        embed_dims=16, num_layers=2, num_heads=2, feedforward_channels=32
    )
    return cls.VisionTransformer(
        arch, 32, 8, out_type=out_type, layer_scale_init_value=0.5, **kwargs
    )


def timm_vit(global_pool='avg', with_cp=False, **kwargs):
    size = dict(embed_dim=16, depth=2, num_heads=2, num_classes=3)
    tokens = dict(global_pool=global_pool, reg_tokens=2, dynamic_img_size=True)
    model = VisionTransformer(32, 8, **size, **tokens, **kwargs)
    model.set_grad_checkpointing(with_cp)
    return model


def seg_swin(**kwargs):
    stages = dict(depths=[2], num_heads=[2], strides=[4], out_indices=[0])
    return seg.SwinTransformer(
        embed_dims=16, window_size=3, **stages, **kwargs
    )


def cls_swin(**kwargs):
    arch = dict(embed_dims=16, depths=[2], num_heads=[2])
    return cls.SwinTransformer(
        arch, 32, window_size=3, out_indices=[0], **kwargs
    )


def timm_swin(with_cp=False):
    stages = dict(depths=[2], num_heads=[2], strict_img_size=False)
    model = SwinTransformer(32, embed_dim=16, window_size=3, **stages)
    model.set_grad_checkpointing(with_cp)
    return model


def mit(**kwargs):
    stages = dict(num_layers=[1, 1], num_heads=[1, 2], sr_ratios=[2, 1])
    patches = dict(patch_sizes=[7, 3], strides=[4, 2], out_indices=[1])
    return seg.MixVisionTransformer(
        embed_dims=8, num_stages=2, **stages, **patches, **kwargs
    )


def encoder(batch_first=True, **kwargs):
    block = nn.TransformerEncoderLayer(
        16, 2, 32, dropout=0, batch_first=batch_first, **kwargs
    )
    return nn.TransformerEncoder(block, 2)


VITS = [seg_vit, cls_vit, timm_vit]
OPENMMLAB = [seg_vit, cls_vit, seg_swin, cls_swin, mit]
ALL_MODELS = [*OPENMMLAB, timm_vit, timm_swin]


def layers(model):
    return [m for m in model.modules() if isinstance(m, DicAttn)]


def swapped_for_eval(make, **layer_args):
    model = replace_attention(make(), local=True, **layer_args)
    model.eval()  # OpenMMLab's eval() returns None.
    return model


def run(model, x):
    output = model(x)
    return output[-1] if isinstance(output, tuple | list) else output


def images(height=32, width=48):
    return torch.randn(2, 3, height, width)


def gradients(model, *batches):
    torch.manual_seed(0)
    outputs = [run(model, x) for x in batches]
    sum((y * torch.randn_like(y)).sum() for y in outputs).backward()
    return {name: p.grad for name, p in model.named_parameters()}


@pytest.mark.parametrize('local', [False, True])
@pytest.mark.parametrize('make', ALL_MODELS)
def test_swaps_each_block_and_uses_every_parameter(make, local):
    model, x = make(), images()
    shape, before = run(model, x).shape, model.state_dict()
    assert replace_attention(model, num_atoms=24, local=local) is model
    assert [layer.num_atoms for layer in layers(model)] == [24, 24]
    assert run(model, x).shape == shape

    after = model.state_dict()
    for name, value in before.items():
        if '.attn.' in name and 'gamma' not in name:
            assert name not in after
        else:
            assert torch.equal(after[name], value)
    model.eval()  # No path is dropped.
    for name, gradient in gradients(model, x).items():
        assert gradient.isfinite().all() and gradient.any(), name


@pytest.fixture
def process_group(tmp_path):
    distributed.init_process_group(
        'gloo', f'file://{tmp_path}/store', rank=0, world_size=1
    )
    yield
    distributed.destroy_process_group()


@pytest.mark.parametrize('with_cp', [False, True])
@pytest.mark.parametrize('make', ALL_MODELS)
def test_ddp_finds_no_parameter_unused(process_group, make, with_cp):
    model = make() if make is cls_vit else make(with_cp=with_cp)
    replace_attention(model, local=True)
    wrapped = nn.parallel.DistributedDataParallel(model)
    for _ in range(2):  # The second step is the one that complains.
        run(wrapped, images()).sum().backward()


def test_a_wrapped_model_is_refused(process_group):
    with pytest.raises(ValueError, match='before wrapping'):
        replace_attention(nn.parallel.DistributedDataParallel(encoder()))


@pytest.mark.parametrize('make', VITS)
def test_a_vit_block_is_the_papers_on_the_true_grid(make):
    model = swapped_for_eval(make)
    block = (model.blocks if make is timm_vit else model.layers)[0]
    calls = []
    block.register_forward_hook(lambda _, args, y: calls.append((*args, y)))
    model(images(32, 48))
    [(x, actual)] = calls

    layer = DicAttn(16, local=True)
    layer.load_state_dict(block.attn.dic_attn.state_dict())
    x = x + (0.5 if make is cls_vit else 1) * layer(block.norm1(x), (4, 6))
    if make is timm_vit:
        expected = x + block.mlp(block.norm2(x))
    else:
        expected = block.ffn(block.norm2(x), identity=x)
    assert_near('block', actual, expected, 1e-6)


def test_a_mit_block_adds_one_residual():
    block = replace_attention(mit(), local=True).layers[0][1][0]
    x = torch.randn(2, 12, 8)
    y = x + block.attn.dic_attn(block.norm1(x), (3, 4))
    expected = block.ffn(block.norm2(y), (3, 4), identity=y)
    assert_near('block', block(x, (3, 4)), expected, 1e-6)


@pytest.mark.parametrize('make', [seg_vit, timm_vit])
def test_a_recomputed_block_gets_the_grid_of_its_own_image(make):
    plain = replace_attention(make(), local=True)
    recomputing = replace_attention(make(with_cp=True), local=True)
    recomputing.load_state_dict(plain.state_dict())
    batches = images(32, 48), images(48, 32), images(16, 16)
    expected = gradients(plain, *batches)
    for name, actual in gradients(recomputing, *batches).items():
        assert_near(name, actual, expected[name], 1e-4)


def test_each_thread_has_its_own_grid():
    model, x = swapped_for_eval(seg_vit), images(32, 48)
    expected = run(model, x)
    other = threading.Thread(target=model, args=[images(48, 32)])

    def interrupt(*_):
        handle.remove()
        other.start()
        other.join()

    handle = model.layers[1].register_forward_pre_hook(interrupt)
    assert torch.equal(run(model, x), expected)


@pytest.mark.parametrize('make', ALL_MODELS)
def test_copies_and_pickles_stand_alone(make):
    model, x = swapped_for_eval(make), images(32, 48)
    expected = run(model, x)
    twins = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    model(images(48, 32))
    for layer in layers(model):
        layer.reset_parameters()
    for twin in twins:
        assert torch.equal(run(twin, x), expected)


@pytest.mark.parametrize('make', [*ALL_MODELS, encoder])
def test_keeps_device_dtype_and_mode(make):
    model = make().to('meta', torch.float64)
    model.eval()
    replace_attention(model)
    kinds = {(p.device.type, p.dtype) for p in model.parameters()}
    assert kinds == {('meta', torch.float64)}
    assert not any(module.training for module in model.modules())


def test_a_frozen_block_stays_frozen():
    model = replace_attention(cls_vit(frozen_stages=1))
    for block, learns in zip(model.layers, (False, True), strict=True):
        assert {p.requires_grad for p in block.parameters()} == {learns}
        assert {m.training for m in block.modules()} == {learns}


@pytest.mark.parametrize('make', [cls_vit, seg_swin, cls_swin, mit])
def test_paths_are_still_dropped(make):
    model = replace_attention(make(drop_path_rate=0.5))
    attn = [m.attn for m in model.modules() if hasattr(m, 'attn')][-1]
    x = torch.randn(1, 16, 16).expand(32, -1, -1)
    y = attn(x) if make is cls_vit else attn(x, (4, 4))
    assert len(y.flatten(1).norm(dim=1).round(decimals=3).unique()) == 2


@pytest.mark.parametrize('make', OPENMMLAB)
@pytest.mark.parametrize('swapped', [False, True])
def test_pretrained_weights_load(tmp_path, make, swapped):
    source = replace_attention(make(), local=True) if swapped else make()
    source.init_weights()
    saved = source.state_dict()
    torch.save(saved, tmp_path / 'source.pth')
    init_cfg = dict(type='Pretrained', checkpoint=f'{tmp_path}/source.pth')
    model = replace_attention(make(init_cfg=init_cfg), local=True)
    model.init_weights()
    for name, value in model.state_dict().items():
        if swapped or '.dic_attn.' not in name:
            assert torch.equal(value, saved[name]), name
    assert run(model, images()).isfinite().all()


def test_timm_can_initialise_and_resize_afterwards():
    vit = replace_attention(timm_vit(fix_init=True))
    vit.init_weights()
    scales = [layer.atom_weights[0].item() for layer in layers(vit)]
    assert scales == pytest.approx([0.1 / 2**0.5, 0.1 / 4**0.5])

    swin, calls = replace_attention(timm_swin()), []
    swin.init_weights()
    swin.set_input_size((64, 64), window_size=(4, 2))
    layers(swin)[0].register_forward_pre_hook(lambda _, a: calls.append(a[1]))
    swin(images(64, 64))
    assert calls == [(4, 2)]


@pytest.mark.parametrize('make', [seg_vit, timm_swin, mit])
def test_exports_with_dynamic_sizes(make):
    model = swapped_for_eval(make, coder='ridge')
    sizes = [dict.fromkeys((0, 2, 3), Dim.DYNAMIC)]
    example, x = images(64, 88), torch.randn(3, 3, 104, 56)
    program = export(model, (example,), dynamic_shapes=sizes, strict=False)
    assert_near('output', run(program.module(), x), run(model, x), 1e-5)


def test_the_grid_reaches_a_compiled_model():
    model = replace_attention(timm_vit(), coder='ridge', local=True)
    compiled = torch.compile(model, backend='eager', fullgraph=True)
    x = images(32, 48)
    model(images(48, 32))
    assert_near('output', compiled(x), model(x), 1e-5)


def test_warns_only_if_the_class_token_is_read():
    for model in cls_vit('cls_token'), nn.Sequential(timm_vit('token')):
        with pytest.warns(UserWarning, match='only the class token'):
            replace_attention(model)
    models = [make() for make in ALL_MODELS]
    with warnings.catch_warnings():
        warnings.simplefilter('error')
        for model in models:
            replace_attention(model)


def test_other_attention_is_left_alone():
    others = nn.ModuleList(
        [
            seg.SegmenterMaskTransformerHead(
                16, 1, 2, 16, channels=16, num_classes=3
            ),
            nn.TransformerDecoderLayer(16, 2, 32),
            nn.MultiheadAttention(16, 2),
            MultiheadAttention(16, 2),
            cls.utils.PromptMultiheadAttention(16, 2),
            cls.utils.MultiheadAttention(16, 1, input_dims=8, v_shortcut=True),
        ]
    )
    before = list(others.modules())
    replace_attention(nn.ModuleList([seg_vit(), others]))
    assert list(others.modules()) == before


def test_shared_attention_stays_shared():
    model = encoder()
    model.layers[1].self_attn = model.layers[0].self_attn
    assert len(layers(replace_attention(model))) == 1
    assert model.layers[1].self_attn is model.layers[0].self_attn


@pytest.mark.filterwarnings('error:.*class token')
@pytest.mark.parametrize(
    'make, layer_args, message',
    [
        (lambda: nn.Linear(2, 2), {}, 'no self-attention .* Linear'),
        (lambda: replace_attention(encoder()), {}, 'no self-attention'),
        (timm_swin, dict(coder='lasso'), 'coder must be'),
        (timm_swin, dict(num_heads=2), 'num_heads'),
        (lambda: cls_vit('cls_token'), {}, 'class token'),
        (lambda: timm_vit(patch_drop_rate=0.1), dict(local=True), 'drops no'),
        (
            lambda: nn.Sequential(timm_swin(), seg_vit(), encoder()),
            dict(local=True),
            'grid, which 2.layers.0.self_attn is not told',
        ),
    ],
)
def test_an_error_leaves_the_model_as_it_was(make, layer_args, message):
    def describe():
        return [(m, type(m), len(m._forward_hooks)) for m in model.modules()]

    model = make()
    before = describe()
    with pytest.raises((ValueError, TypeError, UserWarning), match=message):
        replace_attention(model, **layer_args)
    assert describe() == before


def test_local_refuses_tokens_that_are_not_the_grid():
    model = replace_attention(seg_vit(), local=True)
    model(images(32, 32))
    with pytest.raises(ValueError, match='got 20 tokens'):
        model.layers[0](torch.randn(1, 20, 16))


@pytest.mark.parametrize('mode', ['train', 'eval', 'frozen', 'infer'])
@pytest.mark.parametrize('norm_first', [False, True])
@pytest.mark.parametrize('batch_first', [False, True])
def test_encoder_treats_padded_rows_as_single(batch_first, norm_first, mode):
    model = replace_attention(encoder(batch_first, norm_first=norm_first))
    model.train(mode == 'train').requires_grad_(mode != 'frozen')
    x, lengths = torch.randn(4, 7, 16), [6, 3, 1, 0]
    padding = torch.arange(7) >= torch.tensor(lengths)[:, None]
    turn = (lambda t: t) if batch_first else (lambda t: t.transpose(0, 1))
    with torch.set_grad_enabled(mode != 'infer'):
        actual = turn(model(turn(x), src_key_padding_mask=padding))
        unbatched = model(x[0], src_key_padding_mask=padding[0])
    assert_near('unbatched', unbatched[:6], actual[0, :6], 1e-5)

    for row, n in enumerate(lengths[:3]):
        y = x[row : row + 1, :n]
        for block in model.layers:
            mix, feed = block.self_attn.dic_attn, block._ff_block
            if norm_first:
                y = y + mix(block.norm1(y))
                y = y + feed(block.norm2(y))
            else:
                y = block.norm1(y + mix(y))
                y = block.norm2(y + feed(y))
        assert_near(f'row {row}', actual[row, :n], y[0], 1e-5)


@pytest.mark.parametrize('index', [0, 1])
def test_one_layer_of_an_encoder_that_nests(index):
    model, x = encoder().eval(), torch.randn(2, 5, 16)
    replace_attention(model.layers[index])
    padding = torch.arange(5) >= torch.tensor([[5], [2]])
    expected = model(x, src_key_padding_mask=padding)
    with torch.no_grad():
        actual = model(x, src_key_padding_mask=padding)
    assert not actual[padding].any()  # Only the nested path gives zeros.
    assert_near('output', actual[~padding], expected[~padding], 1e-5)


def test_an_encoder_exports_with_its_padding_mask():
    def batch(*shape):
        padding = torch.rand(shape) < 0.3
        return torch.randn(*shape, 16), None, padding

    model = replace_attention(encoder(), coder='ridge').eval()
    sizes = dict.fromkeys((0, 1), Dim.DYNAMIC)
    program = export(
        model, batch(2, 20), dynamic_shapes=(sizes, None, sizes), strict=False
    )
    other = batch(3, 29)
    assert_near('output', program.module()(*other), model(*other), 1e-5)


@pytest.mark.parametrize('as_bias', [False, True])
def test_timm_takes_a_mask_of_keys(as_bias):
    block, x = replace_attention(timm_vit()).blocks[0], torch.randn(2, 7, 16)
    mask = (torch.arange(7) < 4).view(1, 1, 1, 7)
    actual = block(x, attn_mask=mask.float().log() if as_bias else mask)
    assert_near('output', actual[:, :4], block(x[:, :4]), 1e-5)


def test_pairwise_masks_and_biases_are_refused():
    model, x = replace_attention(encoder()).eval(), torch.randn(2, 5, 16)
    block = replace_attention(timm_vit()).blocks[0]
    causal = nn.Transformer.generate_square_subsequent_mask(5)
    for call in (
        lambda: model(x, mask=causal),
        lambda: model(x, mask=torch.eye(5, dtype=torch.bool)),
        lambda: model(x, is_causal=True),
        lambda: block(x, attn_mask=causal),
        lambda: block(x, attn_mask=causal[None, None]),
        lambda: block(x, is_causal=True),
    ):
        with torch.no_grad(), pytest.raises(ValueError, match='causal'):
            call()
    with pytest.raises(ValueError, match='cannot add a bias'):
        model(x, src_key_padding_mask=torch.full((2, 5), -0.5))


def test_kept_attention_stays_and_a_wrong_index_changes_nothing():
    model = nn.Sequential(*[nn.TransformerEncoderLayer(8, 2) for _ in 'abc'])
    before = [block.self_attn for block in model]
    for keep in [3], [-1], 'all', 1:
        with pytest.raises(ValueError, match='modules from 0 to 2'):
            replace_attention(model, keep=keep)
    replace_attention(model, keep=[0, 2])
    assert [x.self_attn in before for x in model] == [True, False, True]
