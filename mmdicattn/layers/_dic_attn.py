"""Dictionary-learning attention."""

import warnings
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ops._coders import Coder, encode, solve_elastic_net, solve_ridge
from ..ops._token_softmax import reconstruct, token_softmax
from ..registry import MODELS
from . import _settings
from ._cache import WeightCache
from ._checks import check_counts, is_finite, valid_tokens
from ._local import add_neighbours

_SOLVERS = {'elastic_net': solve_elastic_net, 'ridge': solve_ridge}


class Solved(NamedTuple):
    """All that depends on the weights alone."""

    coder: Coder
    to_logits: Tensor  # (K, K) on codes; (C, K) on tokens when folded
    values: Tensor  # (K, C)


@MODELS.register_module()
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

    Example:
        >>> layer = DicAttn(64, num_atoms=96)
        >>> x = torch.randn(2, 49, 64)
        >>> layer(x).shape, layer.encode(x).shape
        (torch.Size([2, 49, 64]), torch.Size([2, 49, 96]))
    """

    def __init__(
        self,
        embed_dims: int,
        num_atoms: int | None = None,
        coder: str = 'elastic_net',
        l1: float = 0.6,
        l2: float = 0.5,
        steps: int = 4,
        local: bool = False,
    ) -> None:
        super().__init__()
        C, K = embed_dims, embed_dims if num_atoms is None else num_atoms
        check_counts(embed_dims=C, num_atoms=K, steps=steps)
        if coder not in _SOLVERS:
            raise ValueError(
                f'coder must be one of {list(_SOLVERS)}, got {coder!r}.'
            )
        if not (is_finite(l1) and l1 >= 0):
            raise ValueError(f'l1 must be a number >= 0, got {l1!r}.')
        if not (is_finite(l2) and l2 > 0):
            raise ValueError(f'l2 must be a number > 0, got {l2!r}.')
        if local not in (True, False):
            raise ValueError(f'local must be True or False, got {local!r}.')
        self.embed_dims, self.num_atoms = C, K
        self.coder, self.steps = coder, int(steps)
        self.l1, self.l2 = float(l1), float(l2)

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
        self._cache = WeightCache[Solved]()
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw new weights."""
        self.dictionary.normal_().copy_(self.atoms())
        nn.init.kaiming_normal_(self.transform)
        self.atom_weights.fill_(0.1)
        self.log_scale.zero_()
        if self.local_conv is not None:
            self.local_conv.reset_parameters()
        self._from_checkpoint = False

    def forward(
        self,
        x: Tensor,
        hw_shape: tuple[int, int] | None = None,
        mask: Tensor | None = None,
        *,
        _solved: Solved | None = None,
    ) -> Tensor:
        """Map (B, N, C) tokens to (B, N, C).

        Args:
            x: The tokens.
            hw_shape: The grid that the last H x W tokens form. Only
                ``local`` needs it.
            mask: (B, N), True where a token is valid. Padding has no effect
                on valid tokens, and its own output is zero.
        """
        solved = _solved or self._solved()
        logits = self._logits(x, hw_shape, mask, solved)
        return reconstruct(logits, solved.values, mask)

    def atoms(self) -> Tensor:
        """Return the (C, K) dictionary, each column of unit length."""
        return self._wide_atoms().to(self.dictionary.dtype)

    def encode(self, x: Tensor) -> Tensor:
        """Return the (B, N, K) codes, before any convolution."""
        x = valid_tokens(x, self.embed_dims, None)
        return encode(x, self._solved().coder, self.l1, self.steps)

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
        logits = self._logits(x, hw_shape, mask, self._solved())
        return token_softmax(logits, mask)

    @property
    def _folded(self) -> bool:
        """Whether all is linear from the tokens to the logits."""
        return self.coder == 'ridge' and self.local_conv is None

    @property
    def _sparsity(self) -> float:
        """The l1 of the problem that this layer's coder solves."""
        return 0.0 if self.coder == 'ridge' else self.l1

    def _logits(
        self,
        x: Tensor,
        hw_shape: tuple[int, int] | None,
        mask: Tensor | None,
        solved: Solved,
    ) -> Tensor:
        x = valid_tokens(x, self.embed_dims, mask)
        if self._folded:
            return x @ solved.to_logits
        codes = encode(x, solved.coder, self.l1, self.steps)
        if self.local_conv is not None:
            codes = add_neighbours(codes, self.local_conv, hw_shape)
        return codes @ solved.to_logits

    def _wide_atoms(self) -> Tensor:
        wide = torch.promote_types(self.dictionary.dtype, torch.float32)
        return F.normalize(self.dictionary.to(wide), dim=0)

    def _solve(self) -> Solved:
        with torch.autocast(self.dictionary.device.type, enabled=False):
            atoms = self._wide_atoms()
            coder = _SOLVERS[self.coder](atoms, self.l2)
            to_logits = self.log_scale.to(atoms.dtype).exp() * self.transform.T
            if self._folded:
                to_logits = coder.projection @ to_logits
            values = (atoms * self.atom_weights).T
        dtype = self.dictionary.dtype
        return Solved(coder.to(dtype), to_logits.to(dtype), values)

    def _solved(self) -> Solved:
        """Solve anew while the weights can learn; otherwise, only once."""
        if torch.compiler.is_compiling():
            return self._solve()
        weights = (
            self.dictionary,
            self.transform,
            self.atom_weights,
            self.log_scale,
        )
        if self.training or (
            torch.is_grad_enabled() and any(w.requires_grad for w in weights)
        ):
            self._cache.clear()
            return self._solve()
        return self._cache.get(self._solve, weights, (self.coder, self.l2))

    def train(self, mode: bool = True) -> 'DicAttn':
        # An EMA swap writes through .data, which leaves no other trace.
        self._cache.clear()
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> 'DicAttn':
        self._cache.clear()
        return super()._apply(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._cache.clear()
        super()._load_from_state_dict(*args, **kwargs)

    def _coder_settings(self) -> dict[str, Any]:
        settings = dict(coder=self.coder, l2=self.l2)
        if self.coder == 'elastic_net':
            settings.update(l1=self.l1, steps=self.steps)
        return settings

    def get_extra_state(self) -> Tensor:
        return _settings.pack(self._coder_settings())

    def set_extra_state(self, state: Tensor) -> None:
        self._from_checkpoint = True
        saved = _settings.unpack(state)
        if changed := _settings.differences(saved, self._coder_settings()):
            warnings.warn(
                'These Dic-Attn weights were trained with another coder: '
                f'{"; ".join(changed.values())}. The layer keeps its own '
                'settings, so its output will differ.',
                stacklevel=2,
            )

    def extra_repr(self) -> str:
        settings = (f'{k}={v!r}' for k, v in self._coder_settings().items())
        return ', '.join(
            [f'{self.embed_dims}, num_atoms={self.num_atoms}', *settings]
        )
