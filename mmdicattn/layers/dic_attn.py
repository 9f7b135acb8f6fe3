"""Dictionary-learning attention."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from mmdicattn.ops.box import within_boxes
from mmdicattn.ops.dic_attn import (
    Solved,
    code,
    encode,
    rebuild,
    unit_atoms,
    weigh,
)
from mmdicattn.ops.fast import choose_fast_path
from mmdicattn.ops.local import Local
from mmdicattn.ops.modes import compute_dtype
from mmdicattn.validation import (
    check_counts,
    check_flags,
    check_grid,
    is_finite,
    valid_tokens,
)

from . import coder_settings
from .cache import WeightCache
from .solving import solve_group

_CODERS = ['elastic_net', 'ridge']
_BACKENDS = ['auto', 'torch', 'triton']


class DicAttn(nn.Module):
    """Code tokens over a dictionary, and rebuild them from weighted atoms.

    The cost is linear in the number of tokens. The residual connection and
    the normalisation before the layer are left to the caller.

    Args:
        embed_dims: Channels of a token, C.
        num_atoms: Atoms in the dictionary, K. Defaults to C.
        coder: ``'elastic_net'`` for sparse codes, or ``'ridge'`` for dense
            and cheaper ones. Defaults to ``'elastic_net'``.
        l1: Sparsity weight; ridge ignores it. Defaults to 0.6.
        l2: Ridge weight. Defaults to 0.5.
        steps: Iterations of the elastic net. Defaults to 4.
        local: Add a 3x3 depthwise convolution of the codes over the token
            grid. Defaults to False.
        backend: ``'triton'`` asks for the fused kernels where there are CUDA
            and Triton, and ``'torch'`` for torch's operators. Defaults to
            ``'auto'``, which at present is ``'torch'``.
        check_coder: Refuse to load weights that were trained with another
            ``coder``, ``l1`` or ``l2``. Turn it off to fine-tune them.
            Defaults to True.

    Example:
        >>> layer = DicAttn(64, num_atoms=96)
        >>> x = torch.randn(2, 49, 64)
        >>> layer(x).shape, layer.encode(x).shape
        (torch.Size([2, 49, 64]), torch.Size([2, 49, 96]))
    """

    backend, check_coder = 'auto', True  # For a pickled layer that has none.
    _initial_atom_weight = 0.1
    # In eval mode, the (height, width) of tokens that a softmax is taken over.
    box: tuple[int, int] | None = None
    _constant: Solved | None = None  # Set by `freeze_solves`.

    def __init__(
        self,
        embed_dims: int,
        num_atoms: int | None = None,
        coder: str = 'elastic_net',
        l1: float = 0.6,
        l2: float = 0.5,
        steps: int = 4,
        local: bool = False,
        backend: str = 'auto',
        check_coder: bool = True,
    ) -> None:
        super().__init__()
        C, K = embed_dims, embed_dims if num_atoms is None else num_atoms
        check_counts(embed_dims=C, num_atoms=K, steps=steps)
        if coder not in _CODERS:
            raise ValueError(f'coder must be one of {_CODERS}, got {coder!r}.')
        if not (is_finite(l1) and l1 >= 0):
            raise ValueError(f'l1 must be a number >= 0, got {l1!r}.')
        if not (is_finite(l2) and l2 > 0):
            raise ValueError(f'l2 must be a number > 0, got {l2!r}.')
        check_flags(local=local, check_coder=check_coder)
        if backend not in _BACKENDS:
            raise ValueError(
                f'backend must be one of {_BACKENDS}, got {backend!r}.'
            )
        self.embed_dims, self.num_atoms, self.backend = C, K, backend
        self.coder, self.steps = coder, int(steps)
        self.l1, self.l2 = float(l1), float(l2)
        self.check_coder = check_coder

        self.dictionary = nn.Parameter(torch.empty(C, K))  # D
        self.transform = nn.Parameter(torch.empty(K, K))  # W_Phi
        self.atom_weights = nn.Parameter(torch.empty(K))  # w_D
        self.log_scale = nn.Parameter(torch.empty(1))
        # No bias: it would cancel in the softmax.
        self.local_conv = (
            nn.Conv2d(K, K, 3, padding=1, groups=K, bias=False)
            if local
            else None
        )
        self._cache = WeightCache()
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw new weights."""
        self.dictionary.normal_().copy_(self.atoms())
        nn.init.kaiming_normal_(self.transform)
        self.atom_weights.fill_(self._initial_atom_weight)
        self.log_scale.zero_()
        if self.local_conv is not None:
            self.local_conv.reset_parameters()
        self._from_checkpoint = False

    def forward(
        self,
        x: Tensor,
        hw_shape: tuple[int, int] | None = None,
        mask: Tensor | None = None,
        _solved: Solved | None = None,  # From a backbone's batched solve.
    ) -> Tensor:
        """Map (B, N, C) tokens to (B, N, C).

        Args:
            x: The tokens.
            hw_shape: The grid that the last H x W tokens form. Only
                ``local`` needs it.
            mask: (B, N), True where a token is valid. Padding has no effect
                on valid tokens, and its own output is zero.
        """
        x, local = self._tokens(x, mask), self._local(x, hw_shape)
        solved = _solved or self._solve()
        fast_path = choose_fast_path(x, solved, self.steps, self.backend)
        if fast_path and (self.box is None or self.training):
            return fast_path(x, solved, self.l1, self.steps, local, mask)

        # phi = argmin 1/2 |x - D phi|^2 + l1 |phi|_1 + l2/2 |phi|^2
        # (Ridge is linear in x, and is folded into the next product.)
        codes = code(x, solved.coder, self.l1, self.steps, local)
        # A = N softmax(s W phi), over the tokens
        attention = self._boxed(weigh(codes, solved.transform, mask), hw_shape)
        # y = D diag(w) A
        return rebuild(attention, solved.weighted_atoms)

    def atoms(self) -> Tensor:
        """Return the (C, K) dictionary, each column of unit length."""
        return self._wide_atoms().to(self.dictionary.dtype)

    def encode(self, x: Tensor) -> Tensor:
        """Return the (B, N, K) codes, before any convolution."""
        x = self._tokens(x, None)
        return encode(x, self._solve().coder, self.l1, self.steps)

    def attention_map(
        self,
        x: Tensor,
        hw_shape: tuple[int, int] | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Return each atom's weights over the tokens, (B, N, K).

        They have mean 1 over an image's valid tokens, and are in float32 at
        least, as one can reach N. The arguments are those of ``forward``.
        """
        x, local = self._tokens(x, mask), self._local(x, hw_shape)
        coder, transform, _ = self._solve()
        codes = code(x, coder, self.l1, self.steps, local)
        return self._boxed(
            weigh(codes, transform, mask), hw_shape
        ).contiguous()

    def _boxed(
        self, attention: Tensor, grid: tuple[int, int] | None
    ) -> Tensor:
        if self.box is None or self.training:
            return attention
        grid = check_grid(grid, attention.shape[1], 'box')
        return within_boxes(attention, grid, self.box)

    def _tokens(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """Check the input, and cast it once if autocast is on."""
        if (dtype := compute_dtype(x)) != x.dtype:
            x = x.to(dtype)
        return valid_tokens(x, self.embed_dims, mask)

    def _local(
        self, x: Tensor, hw_shape: tuple[int, int] | None
    ) -> Local | None:
        if self.local_conv is None:
            return None
        grid = check_grid(hw_shape, x.shape[1], 'local=True')
        return Local(self.local_conv, grid)

    def _solve(self) -> Solved:
        """Return ``ops.dic_attn.solve`` of the weights, or its cache."""
        return solve_group([self])[0]

    def _weights(self) -> list[Tensor]:
        return [
            self.dictionary,
            self.transform,
            self.atom_weights,
            self.log_scale,
        ]

    def _solve_settings(self) -> tuple[float, bool, bool, torch.dtype]:
        sparse, local = self.coder != 'ridge', self.local_conv is not None
        return self.l2, sparse, local, compute_dtype(self.dictionary)

    def _wide_atoms(self) -> Tensor:
        return unit_atoms(self.dictionary)

    @property
    def _sparsity(self) -> float:
        """The l1 of the problem that this layer's coder solves."""
        return 0.0 if self.coder == 'ridge' else self.l1

    def train(self, mode: bool = True) -> 'DicAttn':
        # An EMA swap writes through .data, which leaves no other trace.
        self._cache.clear()
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> 'DicAttn':
        self._cache.clear()
        return super()._apply(*args, **kwargs)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        if (record := state_dict.get(f'{prefix}_extra_state')) is not None:
            self._compare_coder(record, prefix.rstrip('.') or 'The layer')
        self._cache.clear()
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _compare_coder(self, record: Tensor, name: str) -> None:
        changed = coder_settings.differences(
            coder_settings.unpack(record), self._coder_settings()
        )
        found = (
            f'was trained with another coder: {"; ".join(changed.values())}.'
        )
        # Other steps solve the same problem. This is raised, and not added to
        # torch's list of errors, which mmengine would only log.
        if self.check_coder and changed.keys() - {'steps'}:
            raise ValueError(
                f"{name} {found} Build it with the checkpoint's settings, or "
                'with check_coder=False to fine-tune under these.'
            )
        if changed:
            warnings.warn(
                f'A Dic-Attn layer {found} It keeps its own settings, so its '
                'output will differ.',
                stacklevel=2,
            )

    def _coder_settings(self) -> dict[str, Any]:
        settings = dict(coder=self.coder, l2=self.l2)
        if self.coder == 'elastic_net':
            settings.update(l1=self.l1, steps=self.steps)
        return settings

    def get_extra_state(self) -> Tensor:
        return coder_settings.pack(self._coder_settings())

    def set_extra_state(self, state: Tensor) -> None:
        self._from_checkpoint = True

    def extra_repr(self) -> str:
        settings = (f'{k}={v!r}' for k, v in self._coder_settings().items())
        return ', '.join(
            [f'{self.embed_dims}, num_atoms={self.num_atoms}', *settings]
        )


@torch.no_grad()
def freeze_solves(model: nn.Module) -> None:
    """Solve for good, so that a tracer finds constants.

    The layers no longer follow their weights, dtype or device.
    """
    for layer in model.modules():
        if isinstance(layer, DicAttn):
            layer._constant = layer._solve()
