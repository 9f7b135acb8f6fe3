"""Hooks for Eq. 2: the dictionaries' fit, their penalty, and code error."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from mmengine import dist
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor, nn

from mmdicattn.layers import DicAttn
from mmdicattn.ops import exact_codes
from mmdicattn.ops.dictionary import fit_dictionary, incoherence
from mmdicattn.ops.modes import no_autocast
from mmdicattn.registry import HOOKS
from mmdicattn.validation import check_counts

from .helpers import check_loss_weight, unwrap_model

_TOKENS_PER_LAYER = 16384


@HOOKS.register_module()
class DictionaryFitHook(Hook):
    """Fit each dictionary to its layer's inputs before the first step.

    A resumed run, a frozen dictionary and one that came from a checkpoint
    are left alone. Fitted atoms are more alike than random ones, so give
    the elastic net more ``steps``.

    Args:
        num_images: Training images to draw tokens from. Defaults to 256.
        steps: Updates of each dictionary. Defaults to 100.
    """

    def __init__(self, num_images: int = 256, steps: int = 100) -> None:
        check_counts(num_images=num_images, steps=steps)
        self.num_images, self.steps = num_images, steps

    def before_train(self, runner: Runner) -> None:
        layers = [
            layer
            for layer in _require_layers(runner, self)
            if layer.dictionary.requires_grad and not layer._from_checkpoint
        ]
        if runner.iter > 0 or not layers:
            runner.logger.info(
                'The dictionaries are loaded or frozen: skipping their fit.'
            )
            return
        runner.logger.info(f'Fitting {len(layers)} dictionaries to the data.')
        generator = torch.Generator().manual_seed(runner.seed)
        tokens_of = self._sample_tokens(runner, layers, generator)
        for layer, tokens in tokens_of.items():
            atoms = layer._wide_atoms().detach()
            if dist.is_main_process():
                atoms = fit_dictionary(
                    tokens.to(atoms.dtype),
                    atoms,
                    layer._sparsity,
                    layer.l2,
                    self.steps,
                    generator,
                )
            dist.broadcast(atoms)
            with torch.no_grad():
                layer.dictionary.copy_(atoms)

    @torch.no_grad()
    def _sample_tokens(
        self, runner: Runner, layers: list[DicAttn], generator: torch.Generator
    ) -> dict[DicAttn, Tensor]:
        # Training mode gives the tokens that the first step will see, but
        # updates BatchNorm's statistics. SyncBatchNorm needs every rank.
        model = unwrap_model(runner)
        model.train()
        buffers = {name: b.clone() for name, b in model.named_buffers()}
        sampler = TokenSampler(layers, _TOKENS_PER_LAYER)

        # Iterating over the loader would change the order of training.
        loader = runner.train_dataloader
        order = torch.randperm(len(loader.dataset), generator=generator)
        batch_size = loader.batch_sampler.batch_size
        for indices in order[: self.num_images].split(batch_size):
            samples = [loader.dataset[index] for index in indices.tolist()]
            data = model.data_preprocessor(loader.collate_fn(samples), True)
            model._run_forward(data, mode='loss')

        sampler.close()
        for name, buffer in model.named_buffers():
            buffer.copy_(buffers[name])
        return sampler.tokens


@HOOKS.register_module()
class IncoherenceHook(Hook):
    """Add ``loss_incoherence`` to the losses of any model.

    It is ``weight`` times the sum, over Dic-Attn layers and over atoms
    i != j, of ``(d_i . d_j)^2``.

    Args:
        weight: The paper's alpha. Defaults to 1e-4.
    """

    def __init__(self, weight: float = 1e-4) -> None:
        check_loss_weight(weight)
        self.weight = weight

    def before_train(self, runner: Runner) -> None:
        self._layers = _require_layers(runner, self)
        model = unwrap_model(runner)
        self._handle = model.register_forward_hook(self._add_loss)

    def after_train(self, runner: Runner) -> None:
        self._handle.remove()

    def _add_loss(self, model: nn.Module, args: Any, output: Any) -> None:
        if not (model.training and isinstance(output, dict)):
            return
        with no_autocast(self._layers[0].dictionary):
            output['loss_incoherence'] = self.weight * sum(
                incoherence(layer._wide_atoms()) for layer in self._layers
            )


@torch.no_grad()
def code_error(layer: DicAttn, tokens: Tensor) -> float:
    """Return the relative distance of the codes from the exact ones."""
    tokens = tokens[None].to(layer.dictionary.dtype)
    codes = layer.encode(tokens).cpu()
    # The exact solve needs float64, and reads a value at each of its steps.
    tokens, atoms = tokens.cpu(), layer._wide_atoms().cpu()
    if not (tokens.isfinite().all() and atoms.isfinite().all()):
        return math.nan
    exact = exact_codes(tokens, atoms, layer._sparsity, layer.l2)
    distance = (codes - exact).norm()
    return float(distance / exact.norm().clamp(min=1e-12))


@HOOKS.register_module()
class CodeErrorHook(Hook):
    """Log how far each layer's codes are from the exact solution of Eq. 2.

    It runs with every validation and test, on tokens drawn from all that
    the first process sees. It does nothing in a model without Dic-Attn.

    Args:
        tolerance: Warn above this relative error. Defaults to 0.05.
        num_tokens: Tokens to solve exactly in each layer. Defaults to 128.
    """

    # It must run before EMAHook swaps the evaluated weights out again.
    priority = 'ABOVE_NORMAL'

    def __init__(self, tolerance: float = 0.05, num_tokens: int = 128) -> None:
        check_counts(num_tokens=num_tokens)
        self.tolerance, self.num_tokens = tolerance, num_tokens

    @master_only
    def before_val_epoch(self, runner: Runner) -> None:
        layers = _dic_attn_layers(runner.model)
        self._sampler = TokenSampler(layers, self.num_tokens)

    @master_only
    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._sampler.close()
        tokens = self._sampler.tokens
        errors = [code_error(*pair) for pair in tokens.items()]
        if any(x.coder != 'ridge' for x in tokens):  # Ridge is always exact.
            listed = ', '.join(f'{error:.1%}' for error in errors)
            runner.logger.info(
                f'Distance from the exact codes, by Dic-Attn layer: {listed}'
            )
        if broken := [i for i, e in enumerate(errors) if not math.isfinite(e)]:
            runner.logger.warning(
                f'The Dic-Attn layers {broken}, counted from 0, have NaN or '
                'infinity in their tokens, dictionary or codes.'
            )
        worst = max(filter(math.isfinite, errors), default=0)
        if worst > self.tolerance:
            runner.logger.warning(
                f'Codes are up to {worst:.1%} from the exact ones, '
                f"above {self.tolerance:.1%}. Raise the layer's `steps`, or "
                'add mmdicattn.IncoherenceHook.'
            )

    before_test_epoch = before_val_epoch
    after_test_epoch = after_val_epoch


def _dic_attn_layers(model: nn.Module) -> list[DicAttn]:
    return [layer for layer in model.modules() if isinstance(layer, DicAttn)]


def _require_layers(runner: Runner, hook: object) -> list[DicAttn]:
    if layers := _dic_attn_layers(runner.model):
        return layers
    raise ValueError(
        f'{type(hook).__name__} found no Dic-Attn layer in the model. Remove '
        "it from custom_hooks, or use dict(type='mmdicattn.DicAttn') as "
        'attn_cfg.'
    )


class TokenSampler:
    """Keeps a uniform sample of each layer's valid inputs until closed.

    Every token draws a random key, and the largest keys stay. Nothing waits
    for the device before ``close``, which fills ``tokens``.
    """

    def __init__(self, layers: Iterable[DicAttn], size: int) -> None:
        self.tokens: dict[DicAttn, Tensor] = {}
        self._kept: dict[DicAttn, tuple[Tensor, Tensor]] = {}  # Keys, tokens.
        self._has_padding = False
        self._size = size
        # A separate generator keeps the run's random numbers unchanged.
        self._generator = torch.Generator().manual_seed(0)
        self._handles = [
            layer.register_forward_pre_hook(self._sample, with_kwargs=True)
            for layer in layers
        ]

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()
        for layer, (keys, tokens) in self._kept.items():
            self.tokens[layer] = (
                tokens[keys >= 0] if self._has_padding else tokens
            )

    def _sample(
        self, layer: DicAttn, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        call = dict(zip(('x', 'hw_shape', 'mask'), args, strict=False))
        call.update(kwargs)
        tokens, mask = call['x'].detach().flatten(0, 1), call.get('mask')
        keys = torch.rand(len(tokens), generator=self._generator)
        keys = keys.to(tokens.device, non_blocking=tokens.is_cuda)
        if mask is not None:
            keys = keys.where(mask.flatten(), -1)
            self._has_padding = True
        if layer in self._kept:
            kept_keys, kept_tokens = self._kept[layer]
            keys = torch.cat([kept_keys, keys])
            tokens = torch.cat([kept_tokens, tokens])
        keys, best = keys.topk(min(self._size, len(keys)))
        self._kept[layer] = keys, tokens[best]
