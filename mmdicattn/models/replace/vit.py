"""The backbone that ``convert`` writes."""

from collections.abc import Collection, Mapping
from typing import Any

from torch import nn

from mmdicattn.models.encoder import TimmEncoder
from mmdicattn.models.stems import ConvStem
from mmdicattn.registry import MODELS
from mmdicattn.validation import check_choice, check_drop_path


@MODELS.register_module()
class TimmViT(TimmEncoder):
    """A ``TimmEncoder`` of a plain ViT, whose attention may be Dic-Attn.

    Args:
        model_name: An architecture of timm's ``VisionTransformer``.
        model_args: For ``timm.create_model``.
        layer_args: The arguments of the ``DicAttn`` that ``replace_attention``
            puts in. Defaults to None, which swaps nothing.
        keep: The blocks, from 0, that keep their self-attention.
        norm_eps: That of every LayerNorm. Defaults to timm's.
        stem: ``'patch'``, the default, or the ``'conv'`` of ``DicAttnViT``.
        drop_rate: Dropout rate. Defaults to 0.
        drop_path_rate: Stochastic depth of the last block. Defaults to 0.
        frozen_stages: Freeze the stem, the embeddings and this many blocks.
            Defaults to -1, which freezes nothing.
        with_cp: Recompute blocks in the backward pass. Defaults to False.
        **encoder_args: The other arguments of ``TimmEncoder``, but ``pooled``.
    """

    def __init__(
        self,
        model_name: str,
        model_args: Mapping[str, Any] | None = None,
        layer_args: Mapping[str, Any] | None = None,
        keep: Collection[int] = (),
        norm_eps: float | None = None,
        stem: str = 'patch',
        drop_rate: float = 0.0,
        drop_path_rate: float = 0.0,
        frozen_stages: int = -1,
        with_cp: bool = False,
        **encoder_args: Any,
    ) -> None:
        from . import replace_attention  # The package imports this module.

        check_choice('stem', stem, ('patch', 'conv'))
        check_drop_path(drop_path_rate)
        if encoder_args.get('pooled'):
            raise ValueError('TimmViT gives maps. Pool them in a neck.')
        self._frozen: list[nn.Module] = []
        rates = dict(drop_path_rate=drop_path_rate) if drop_path_rate else {}
        if drop_rate:
            rates.update(pos_drop_rate=drop_rate, proj_drop_rate=drop_rate)
        args = {**(model_args or {}), **rates}
        super().__init__(model_name, model_args=args, **encoder_args)
        for key in rates:  # A recorded config keeps them as our arguments.
            del self.source['model_args'][key]
        vit, depth = self.vit, len(self.layout.strides)
        if not -1 <= frozen_stages <= depth:
            raise ValueError(
                f'frozen_stages must be from -1 to the depth of {depth}, got '
                f'{frozen_stages}.'
            )
        vit.global_pool = ''  # Nothing reads the class token.
        vit.set_grad_checkpointing(with_cp)
        for module in vit.modules():
            if norm_eps is not None and isinstance(module, nn.LayerNorm):
                module.eps = norm_eps
        if stem == 'conv':
            old = vit.patch_embed.proj
            new = ConvStem(old.in_channels, vit.embed_dim, old.stride[0], True)
            vit.patch_embed.proj = nn.Sequential(new.convs, new.projection)
            vit.patch_embed.requires_grad_(not self.frozen)
        if layer_args is not None:
            replace_attention(vit, keep=keep, **layer_args)
        if frozen_stages >= 0:
            self._frozen += [vit.patch_embed, vit.pos_drop, vit.norm_pre]
            self._frozen += vit.blocks[:frozen_stages]
            self._frozen += [vit.norm] * (frozen_stages == depth)
            for part in (*self._frozen, *vit.parameters(recurse=False)):
                part.requires_grad_(False)
        self.train()

    @property
    def vit(self) -> Any:
        """timm's model, up to the last block that is read."""
        return self.network.model

    def train(self, mode: bool = True) -> 'TimmViT':
        super().train(mode)
        for module in self._frozen:
            module.eval()
        return self

    def get_layer_depth(self, name: str, prefix: str = '') -> tuple[int, int]:
        """Return a weight's depth and the total, for layer-wise decay."""
        count = len(self.vit.blocks) + 2
        part, *rest = name.removeprefix(f'{prefix}network.model.').split('.')
        if not name.startswith(prefix) or part == 'norm':
            return count - 1, count
        return int(rest[0]) + 1 if part == 'blocks' else 0, count
