"""A pretrained backbone: any model of timm that has feature maps."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.logging import print_log
from torch import Tensor, nn

from mmdicattn.compat.pretrained import CheckedModule
from mmdicattn.ops.modes import is_eager
from mmdicattn.ops.rerouting import faster_products
from mmdicattn.ranks import on_first_rank
from mmdicattn.registry import MODELS
from mmdicattn.validation import (
    check_counts,
    check_flags,
    check_images,
    is_finite,
)

from .cache import CACHE_MIB, FeatureCache
from .network import build_network, read_layout
from .source import Source, find_source, is_architecture

MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's


@MODELS.register_module()
class TimmEncoder(CheckedModule):
    """A backbone from timm, for images of any size and number of bands.

    An image is resized to the nearest multiple of the last map's stride, so
    that every map covers all of it. Building downloads no weights:
    ``init_weights`` does, unless there is an ``init_cfg``.

    Args:
        model_name: A name of timm's, ``'hf-hub:owner/name[@commit]'``, or a
            folder with timm's ``config.json`` and weights.
        pretrained: True for the weights of ``model_name``, False for random
            ones, or another name or folder of the same architecture.
        model_args: For ``timm.create_model``, such as ``drop_path_rate``.
        out_indices: The maps to return, as timm counts them. Defaults to the
            last four strides, or to four evenly spaced blocks of a ViT.
        pooled: Return the model's own (B, C) embedding in place of maps.
        with_image: Return the images too, before the maps.
        zoom: Enlarge the images by this factor, for finer maps at more cost.
        in_channels: The weights see the first three bands as RGB, and fewer
            are repeated. Further bands start with a weight of zero.
        mean, std: Those of the data preprocessor, in RGB. They are undone,
            and the weights' own applied. Default to ImageNet's. With None the
            input is taken as it is, as suits standardised bands.
        frozen: Train none of it. During a training, the features of each
            distinct input are then computed once.
        cache_mib: The most memory that those features take.
        init_cfg: mmengine's initialisation config. Defaults to None.

    Attributes:
        source: The first three arguments, in a form that needs no file to be
            built, and with the weights' commit once they are loaded.
        widths, strides: Those of what it returns, before the zoom.

    Example:
        >>> encoder = TimmEncoder('resnet18', pretrained=False)
        >>> [tuple(x.shape[1:]) for x in encoder(torch.randn(1, 3, 100, 150))]
        [(64, 24, 40), (128, 12, 20), (256, 6, 10), (512, 3, 5)]
    """

    is_init: bool

    def __init__(
        self,
        model_name: str,
        pretrained: bool | str = True,
        model_args: Mapping[str, Any] | None = None,
        out_indices: int | Sequence[int] | None = None,
        pooled: bool = False,
        with_image: bool = False,
        zoom: float = 1,
        in_channels: int = 3,
        mean: Sequence[float] | None = MEAN,
        std: Sequence[float] | None = STD,
        frozen: bool = False,
        cache_mib: float = CACHE_MIB,
        init_cfg: Mapping[str, Any]
        | Sequence[Mapping[str, Any]]
        | None = None,
    ) -> None:
        super().__init__(init_cfg)
        check_counts(in_channels=in_channels)
        check_flags(pooled=pooled, with_image=with_image, frozen=frozen)
        if not (is_finite(cache_mib) and cache_mib >= 0):
            raise ValueError(
                f'cache_mib must be 0 or more, got {cache_mib!r}.'
            )
        if not (is_finite(zoom) and 0.1 <= zoom <= 16):
            raise ValueError(f'zoom must be from 0.1 to 16, got {zoom!r}.')
        self.source = _resolve(str(model_name), model_args or {}, pretrained)
        name, args = self.source['model_name'], self.source['model_args']
        self.layout = layout = read_layout(name, args)
        self.out_indices = indices = layout.indices(out_indices)
        self.in_channels, self.mean, self.std = in_channels, mean, std
        self.pooled, self.with_image, self.frozen = pooled, with_image, frozen
        self.zoom = zoom
        self.widths = [layout.widths[index] for index in indices]
        self.strides = [layout.strides[index] for index in indices]
        if pooled:
            self.widths = [layout.pooled_width]
            self.strides = layout.strides[-1:]
        if with_image:
            self.widths.insert(0, in_channels)
            self.strides.insert(0, 1)

        self.network = self._build(name, pretrained=False)
        self.bands = nn.Linear(in_channels, layout.in_channels)
        self._set_bands(self.network.pretrained_cfg)
        self.bands.requires_grad_(in_channels > layout.in_channels)
        self.cache, self._has_trained = FeatureCache(cache_mib), False
        if frozen:
            self.requires_grad_(False).network.eval()
        else:
            self._freeze_unused()
        self.train()

    def init_weights(self) -> None:
        if self.init_cfg:
            return super().init_weights()
        if self.is_init or not self.source['pretrained']:
            return
        name, state, settings = on_first_rank(self._read_weights)
        self.network.load_state_dict(state, strict=False)  # Blocks may differ.
        self._set_bands(settings)
        self.source['pretrained'], self.is_init = name, True
        print_log(f'Encoder: {name}', 'current')

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        check_images(images, self.in_channels)
        self._has_trained |= self.training and torch.is_grad_enabled()
        caches = self.frozen and self._has_trained and self.cache.mib
        if caches and is_eager(images) and not images.requires_grad:
            weights = [*self.parameters(), *self.buffers()]
            outs = self.cache.get(self._encode, weights, self.zoom, images)
        else:
            outs = self._encode(images)
        return (images, *outs) if self.with_image else tuple(outs)

    def train(self, mode: bool = True) -> 'TimmEncoder':
        if not self.frozen:
            return super().train(mode)
        self.training = mode  # Its network stays in eval mode.
        return self

    def _encode(self, images: Tensor) -> list[Tensor]:
        # An exported graph computes sizes in integers.
        stride, zoom = self.strides[-1], round(100 * self.zoom)
        size: Any = self.layout.fixed_size or [
            torch.sym_max((side * zoom + 50 * stride) // (100 * stride), 1)
            * stride
            for side in images.shape[2:]
        ]
        x = F.interpolate(images, size, mode='bilinear')
        learns = torch.is_grad_enabled() and (
            x.requires_grad or not self.frozen
        )
        with torch.set_grad_enabled(learns), faster_products(x):
            outs = self.network(self.bands(x.movedim(1, 3)).movedim(3, 1))
        return [outs] if self.pooled else list(outs)

    def _build(self, name: str, pretrained: bool) -> Any:
        indices = None if self.pooled else self.out_indices
        return build_network(name, self.layout, indices, pretrained)

    def _read_weights(self) -> tuple[str, Any, Any]:
        given = self.source['pretrained']
        name = self.source['model_name'] if given is True else given
        pinned = find_source(name).pretrained
        try:
            # Building it must not use up the run's random numbers.
            with torch.random.fork_rng(devices=[]):
                network = self._build(pinned, pretrained=True)
        except Exception as error:  # Each library has errors of its own.
            raise ValueError(
                f'Cannot load the weights of {name}: {error}'
            ) from error
        state, own = network.state_dict(), self.network.state_dict()
        shared = own.keys() & state.keys()
        is_other = any(own[key].shape != state[key].shape for key in shared)
        if is_other or any('dic_attn' not in x for x in own.keys() - shared):
            raise ValueError(
                f'The weights of {name} are not those of a '
                f'{self.source["model_name"]}. Give them as model_name.'
            )
        return pinned, state, network.pretrained_cfg

    @torch.no_grad()
    def _set_bands(self, settings: Mapping[str, Any]) -> None:
        """Map the preprocessor's output to the input of these weights."""
        weight, bias = self.bands.weight.zero_(), self.bands.bias.zero_()
        for channel in range(len(weight)):
            band = channel % self.in_channels
            weight[channel, band] = 1
            if self.mean is not None and self.std is not None:
                mean, std = (
                    255 * x[channel % len(x)]
                    for x in (settings['mean'], settings['std'])
                )
                weight[channel, band] = self.std[band % len(self.std)] / std
                bias[channel] = (self.mean[band % len(self.mean)] - mean) / std

    def _freeze_unused(self) -> None:
        """Some of timm's weights get no gradient, which DDP refuses."""
        weights = [x for x in self.network.parameters() if x.requires_grad]
        if torch.is_inference_mode_enabled() or weights[0].is_meta:
            return
        side = 2 * self.strides[-1]
        self.network.eval()
        with torch.enable_grad():
            maps = self._encode(torch.zeros(1, self.in_channels, side, side))
            total = torch.stack([x.sum() for x in maps]).sum()
            grads = torch.autograd.grad(total, weights, allow_unused=True)
        for weight, grad in zip(weights, grads, strict=True):
            weight.requires_grad_(grad is not None)


def _resolve(
    name: str, args: Mapping[str, Any], pretrained: bool | str
) -> dict[str, Any]:
    if is_architecture(name):
        return dict(
            model_name=name, model_args=dict(args), pretrained=pretrained
        )
    found: Source = on_first_rank(lambda: find_source(name))
    return dict(
        model_name=found.model_name,
        model_args=found.model_args | dict(args),
        pretrained=found.pretrained if pretrained is True else pretrained,
    )
