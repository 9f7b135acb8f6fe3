"""What the layer keeps between calls, and what it saves."""

import copy
import pickle
from unittest import mock

import pytest
import torch
from helpers import assert_near

from mmdicattn import DicAttn, DicAttnViT
from mmdicattn.ops import inverse

X = torch.randn(2, 9, 8, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def solves():
    solve = inverse._by_cholesky
    with mock.patch.object(inverse, '_by_cholesky', wraps=solve) as spy:
        yield spy


@torch.no_grad()
def infer(layer):
    return layer(X.to(layer.dictionary.dtype))


def test_inference_solves_only_once(solves):
    layer = DicAttn(8).eval()
    with torch.inference_mode():
        layer(X), layer.encode(X), layer.attention_map(X)
    infer(layer)
    # What inference mode cached can still enter a graph.
    x = X.clone().requires_grad_()
    layer.requires_grad_(False)(x).square().sum().backward()
    assert x.grad.any()
    assert solves.call_count == 1


@pytest.mark.parametrize('with_cp', [False, True])
def test_a_training_step_solves_all_layers_at_once(solves, with_cp):
    model = DicAttnViT(16, 8, embed_dims=8, num_layers=3, with_cp=with_cp)
    model(torch.randn(1, 3, 16, 16))[0].sum().backward()
    assert [call.args[0].shape for call in solves.mock_calls] == [(3, 8, 8)]


def step(layer, fused):
    optimizer = torch.optim.AdamW(layer.parameters(), lr=0.1, fused=fused)
    layer(X).square().sum().backward()
    infer(layer)
    optimizer.step()


def swap(layer, switch):
    layer.dictionary.data.normal_()
    switch(layer)


def replace_data(layer):
    layer.transform.data = torch.randn(8, 8)


CHANGES = {
    'step': lambda layer: step(layer, fused=False),
    'fused step': lambda layer: step(layer, fused=True),
    'load': lambda layer: layer.load_state_dict(
        DicAttn(8, coder=layer.coder).state_dict()
    ),
    'in place': lambda layer: layer.log_scale.detach().add_(1),
    'new data': replace_data,
    'to': lambda layer: layer.to(torch.bfloat16),
    'round trip': lambda layer: layer.bfloat16().float(),
    'ema, eval': lambda layer: swap(layer, DicAttn.eval),
    'ema, train': lambda layer: swap(layer, DicAttn.train),
    'l2': lambda layer: setattr(layer, 'l2', 2.0),
}


@pytest.mark.skipif(torch.__version__ < '2.8', reason='it solves each time')
def test_compiled_inference_solves_only_when_the_weights_change(solves):
    torch.compiler.reset()
    layer = DicAttn(8).eval()
    compiled = torch.compile(layer, fullgraph=True, backend='aot_eager')
    infer(compiled)
    changes = {**CHANGES, 'unseen': lambda layer: swap(layer, id)}
    for name in ('fused step', 'in place', 'unseen', 'load', 'new data'):
        before = infer(compiled)
        changes[name](layer)
        solves.reset_mock()
        after, again = infer(compiled), infer(compiled)
        assert solves.call_count == 1, name
        assert torch.equal(after, again) and not torch.equal(after, before)
        assert_near(name, after, infer(copy.deepcopy(layer)), 1e-5)


def test_autocast_does_not_leave_its_precision_in_the_cache():
    layer = DicAttn(8).eval()
    with torch.autocast('cpu', torch.bfloat16):
        assert infer(layer).dtype == torch.bfloat16
    assert torch.equal(infer(layer), infer(copy.deepcopy(layer)))


@pytest.mark.parametrize('coder', ['elastic_net', 'ridge'])
@pytest.mark.parametrize('change', CHANGES)
def test_the_output_follows_the_weights(coder, change):
    layer = DicAttn(8, coder=coder).eval()
    before = infer(layer)
    CHANGES[change](layer)
    after = infer(layer)

    fresh = DicAttn(8, coder=coder, l2=layer.l2).to(after.dtype)
    fresh.load_state_dict(layer.state_dict())
    assert torch.equal(after, infer(fresh))
    assert not torch.equal(after.float(), before)


def test_eval_mode_still_gives_every_gradient():
    layer = DicAttn(8).eval()
    infer(layer)
    layer(X).square().sum().backward()
    assert all(parameter.grad.any() for parameter in layer.parameters())


def test_a_layer_made_in_inference_mode_runs():
    with torch.inference_mode():
        layer = DicAttn(8).eval()
        assert torch.equal(layer(X), layer.train()(X))


@torch.inference_mode()
def test_a_layer_made_in_inference_mode_follows_an_edit_in_place(solves):
    layer = DicAttn(8).eval()
    before = layer(X)
    layer.atom_weights.mul_(2)
    assert_near('output', layer(X), 2 * before, 1e-6)
    layer(X)
    assert solves.call_count == 2


def test_nothing_cached_is_saved_or_copied():
    layer = DicAttn(8).eval()
    size, keys = len(pickle.dumps(layer)), list(layer.state_dict())
    infer(layer)
    assert list(layer.state_dict()) == keys
    assert len(pickle.dumps(layer)) < size + 50
    assert torch.equal(infer(copy.deepcopy(layer)), infer(layer))


@pytest.mark.parametrize(
    'saved, message',
    [
        (dict(coder='ridge'), "coder='ridge' in the checkpoint"),
        (dict(l1=0.3), 'l1=0.3 in the checkpoint, 0.6 here'),
        (dict(steps=8), 'steps=8 in the checkpoint, 4 here'),
    ],
)
def test_a_checkpoint_records_its_coder(saved, message):
    state = DicAttn(8, **saved).state_dict()
    halved = {name: tensor.half() for name, tensor in state.items()}
    if 'steps' not in saved:
        with pytest.raises(ValueError, match=message):
            DicAttn(8).load_state_dict(halved, strict=False)
    with pytest.warns(UserWarning, match=message):
        DicAttn(8, check_coder='steps' in saved).load_state_dict(halved)


@pytest.mark.filterwarnings('error')
def test_the_same_coder_loads_in_silence():
    source, layer = DicAttn(8, l1=0.1).half(), DicAttn(8, l1=0.1)
    layer.load_state_dict(source.state_dict())
    assert torch.equal(layer.transform, source.transform.float())
