"""Each peer against a plain transcription of its formula, in float64."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from mmseg.models.backbones.swin import ShiftWindowMSA
from torch.testing import assert_close

from mmdicattn import peers

C = 8


def linear(layer, x):
    y = x @ layer.weight.flatten(1).T
    return y if layer.bias is None else y + layer.bias


def normed(norm, x):
    mean, var = norm.running_mean, norm.running_var
    if norm.training:
        mean, var = x.mean((0, 1)), x.var((0, 1), correction=0)
    return (x - mean) / (var + 1e-5).sqrt() * norm.weight + norm.bias


def attend(q, k, v, heads, bias=0):
    q, k, v = (t.unflatten(2, (heads, -1)) for t in (q, k, v))
    logits = torch.einsum('bihd,bjhd->bhij', q, k) / q.shape[3] ** 0.5
    weights = (logits + bias).softmax(3)
    return torch.einsum('bhij,bjhd->bihd', weights, v).flatten(2)


def as_map(x, H, W):
    return x[:, -H * W :].mT.unflatten(2, (H, W))


def with_mean(y, x):
    prefix = [y.mean(1, keepdim=True)] * (x.shape[1] - y.shape[1])
    return torch.cat([*prefix, y], 1)


def unfused(m, x, H, W):
    qkv = x @ m.attn.in_proj_weight.T + m.attn.in_proj_bias
    return linear(m.attn.out_proj, attend(*qkv.chunk(3, 2), heads=1))


def dual(m, x, H, W):
    p, c = (
        normed(stem.norm, stem.conv(as_map(x, H, W)).flatten(2).mT).relu()
        for stem in (m.pam_in, m.cam_in)
    )
    logits = linear(m.pam.query_project, p) @ linear(m.pam.key_project, p).mT
    values = linear(m.pam.value_project, p)
    p = p + m.pam.gamma.scale * logits.softmax(2) @ values
    c = c + m.cam.gamma.scale * c @ (-c.mT @ c).softmax(2).mT
    return with_mean(p + c, x)


def double(m, x, H, W):
    gathered = linear(m.gather, x).softmax(1).mT @ linear(m.features, x)
    return linear(m.proj, linear(m.distribute, x).softmax(2) @ gathered)


def acf(m, x, H, W):
    pooled = F.avg_pool2d(as_map(x, H, W), 3, 2, 1, count_include_pad=False)
    pooled = torch.cat([x[:, : -H * W], pooled.flatten(2).mT], 1)
    q, k = linear(m.query_key, x), linear(m.query_key, pooled)
    mixed = attend(q, k, linear(m.value, pooled), heads=2)
    return normed(m.norm, linear(m.proj, mixed))


def offset(m, x, H, W):
    q = linear(m.query, x)
    shares = (q @ q.mT).softmax(2)
    weights = shares / (1e-9 + shares.sum(1, keepdim=True))
    return torch.einsum('bij,bic->bjc', weights, linear(m.value, x))


def hamburger(m, x, H, W):
    z = linear(m.proj_in, x).relu()
    b = torch.rand(len(x), C, 3, dtype=x.dtype) if m.training else m.bases
    b = b / b.norm(dim=-2, keepdim=True)
    h = (z @ b).softmax(2)
    for _ in range(6):
        h = h * (z @ b) / (h @ b.mT @ b + 1e-6)
        b = b * (z.mT @ h) / (b @ h.mT @ h + 1e-6)
    h, b = h.detach(), b.detach()
    h = h * (z @ b) / (h @ b.mT @ b + 1e-6)
    return normed(m.norm, linear(m.proj, h @ b.mT))


def external(m, x, H, W):
    a = linear(m.keys, linear(m.query, x)).softmax(1)
    a = a / a.sum(2, keepdim=True)
    return normed(m.norm, linear(m.proj, linear(m.values, a)))


def convolution(m, x, H, W):
    windows = F.unfold(as_map(x, H, W), 3, padding=1).unflatten(1, (C, 9))
    mixed = torch.einsum(
        'bckn,ck->bnc', windows, m.depthwise.weight.flatten(1)
    )
    return with_mean(linear(m.proj, F.gelu(linear(m.hidden, mixed))), x)


def bilstm(m, x, H, W):
    def read(tokens, suffix):
        wi, wh, bi, bh = (
            getattr(m.lstm, f'{name}_l0{suffix}')
            for name in ('weight_ih', 'weight_hh', 'bias_ih', 'bias_hh')
        )
        h = c = x.new_zeros(len(x), C // 2)
        for token in tokens.unbind(1):
            i, f, g, o = (token @ wi.T + bi + h @ wh.T + bh).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            yield h

    states = [*read(x, '')], [*read(x.flip(1), '_reverse')][::-1]
    return linear(m.proj, torch.cat([torch.stack(s, 1) for s in states], 2))


def vars_d(m, x, H, W):
    def shrink(z, t):
        excess = z.abs() - t
        return z.sign() * excess * torch.special.ndtr(excess)

    def head(q, v, r):
        p = (q / q.norm(dim=1, keepdim=True) @ r).exp()
        p = p / p.norm(dim=0)
        g, b = p.T @ p, p.T @ v
        s = m.step_scale / (1 + torch.linalg.norm(g, torch.inf).item())
        t = 0.3 * m.threshold_scale
        g = m.gram_transform @ g @ m.gram_transform
        u = shrink(b, t)
        for _ in range(5):
            u = shrink(u - s * (g @ u - b), s * t)
        return p @ u

    def image(tokens):
        q, v = linear(m.query_value, tokens).chunk(2, 1)
        heads = map(head, q.chunk(2, 1), v.chunk(2, 1), m.directions)
        return linear(m.proj, torch.cat(list(heads), 1))

    return torch.stack([image(tokens) for tokens in x])


def local(size, seen, valid=None):
    """Dense attention, where ``seen(i, L)`` maps positions to offsets."""

    def formula(m, x, H, W):
        index = torch.full((H * W, H * W), -1).tolist()
        for i, j in itertools.product(range(H), range(W)):
            pairs = itertools.product(seen(i, H).items(), seen(j, W).items())
            for (a, down), (b, right) in pairs:
                entry = (down + size - 1) * (2 * size - 1) + right + size - 1
                index[i * W + j][a * W + b] = entry
        index = torch.tensor(index)
        bias = m.w_msa.relative_position_bias_table.T[:, index]
        bias = bias.masked_fill(index < 0, -torch.inf)
        if valid is not None:
            bias = bias - 1e9 * ~valid[:, None, None]
        qkv = linear(m.w_msa.qkv, x[:, -H * W :]).chunk(3, 2)
        return with_mean(linear(m.w_msa.proj, attend(*qkv, 2, bias)), x)

    return formula


def windows(size, shift):
    def seen(i, L):
        window = [(j - shift * (size < L)) // size for j in range(L)]
        return {j: i - j for j in range(L) if window[j] == window[i]}

    return seen


def neighbours(size, dilation):
    def seen(i, L):
        step = max(min(dilation, L // size), 1)
        nearest = sorted(range(i % step, L, step), key=lambda j: abs(i - j))
        return {j: (i - j) // step for j in nearest[:size]}

    return seen


def build(name, **settings):
    """With every weight at random: some start at 0 and hide a branch."""
    mixer = getattr(peers, name)(C, **settings).double()
    for weight in mixer.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    return mixer


def compare(mixer, formula, H, W, prefix=0, mask=None):
    x = torch.randn(2, prefix + H * W, C).double().requires_grad_()
    upstream = torch.randn_like(x)
    inputs = dict(mixer.named_parameters(), x=x)

    def results(run):
        torch.manual_seed(1)
        y = run()
        grads = torch.autograd.grad(y, list(inputs.values()), upstream)
        return dict(zip(inputs, grads, strict=True), output=y)

    kept = 1 if mask is None else mask[..., None]
    assert_close(
        results(lambda: mixer(x, (H, W), mask)),
        results(lambda: formula(mixer, x, H, W) * kept),
        msg=lambda text: f'{H} x {W} grid: {text}',
    )


FORMULAS = dict(
    UnfusedSelfAttention=(unfused, {}),
    DualAttention=(dual, {}),
    DoubleAttention=(double, {}),
    ACFAttention=(acf, dict(num_heads=2)),
    Hamburger=(hamburger, dict(rank=3)),
    ExternalAttention=(external, dict(memory_size=5)),
    ShiftedWindowAttention=(local(7, windows(7, 0)), dict(num_heads=2)),
    NeighborhoodAttention=(local(7, neighbours(7, 1)), dict(num_heads=2)),
    ConvMixer=(convolution, {}),
    BiLSTM=(bilstm, {}),
    OffsetAttention=(offset, {}),
    VARSD=(vars_d, dict(num_heads=2)),
)


@pytest.mark.parametrize('name', peers.__all__)
def test_output_and_gradients_follow_the_formula(name):
    formula, settings = FORMULAS[name]
    mixer = build(name, **settings)
    for training in (True, False):
        for H, W, prefix in (4, 9, 0), (5, 2, 2), (1, 1, 1), (1, 1, 0):
            compare(mixer.train(training), formula, H, W, prefix)


@pytest.mark.parametrize('seed', range(24))
def test_local_mixers_on_random_grids_and_masks(seed):
    draw, odd = random.Random(seed).randint, seed % 4 > 0
    H, W = (draw(1, 40), draw(1, 5))[:: 1 if seed % 2 else -1]
    if seed % 8 == 1:
        H, W = draw(9, 18), draw(9, 12)  # several tiles along both sides
    mask = torch.rand(2, H * W) > 0.3 if seed % 3 == 0 else None
    shared = dict(num_heads=2, block_index=2 + odd)

    size = draw(1, 8)
    mixer = build('ShiftedWindowAttention', window_size=size, **shared)
    seen = windows(size, odd * (size // 2))
    compare(mixer, local(size, seen, mask), H, W, mask=mask)

    size, step = (1, 3, 5, 7, 7, 19)[draw(0, 5)], draw(1, 4)
    shared.update(kernel_size=size, dilation=step)
    mixer = build('NeighborhoodAttention', **shared)
    seen = neighbours(size, step if odd else 1)
    compare(mixer, local(size, seen, mask), H, W, mask=mask)


def test_windows_load_and_match_mmsegs_swin():
    ours = build(
        'ShiftedWindowAttention', num_heads=2, window_size=4, block_index=1
    )
    theirs = ShiftWindowMSA(C, 2, window_size=4, shift_size=2).double()
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(2, 96, C).double()
    assert_close(ours(x, (8, 12)), theirs(x, (8, 12)))


def test_dual_attentions_fused_path_equals_its_cpu_path(monkeypatch):
    mixer, x = build('DualAttention'), torch.randn(2, 6, C).double()
    mask = torch.rand(2, 6) > 0.3
    expected = mixer(x, (2, 3), mask)
    monkeypatch.setattr(torch.Tensor, 'is_cpu', False)
    assert_close(mixer(x, (2, 3), mask), expected)


@pytest.mark.parametrize('max_weights', [100, 1])
def test_offset_attention_in_chunks(max_weights):
    mixer = build('OffsetAttention')
    mixer._max_weights = max_weights
    compare(mixer, offset, 3, 5)
