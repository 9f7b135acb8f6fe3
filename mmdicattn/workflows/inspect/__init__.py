"""``mmdicattn inspect``: draw what a model's attention layers have learned."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from mmdicattn.inference.predictor import Predictor
from mmdicattn.inference.torch_backend import TorchBackend
from mmdicattn.inspection.inspector import Result, build_inspector
from mmdicattn.inspection.report import Report
from mmdicattn.io.writer import Writer, default_folders
from mmdicattn.models.isolation import isolated_eval
from mmdicattn.runtime.config import ConfigLike
from mmdicattn.runtime.device import choose_device
from mmdicattn.runtime.inputs import Inputs, Skip
from mmdicattn.runtime.load import load
from mmdicattn.runtime.trained import refuse_onnx
from mmdicattn.validation import check_counts
from mmdicattn.workflows.config_files import config_files, inference_settings

from .outputs import output_paths, write_outputs

__all__ = ['inspect']

_OUT_DIR = 'inspection'
_MAX_CARDS = 768  # They take about 4 MB of the page.


def inspect(
    config: ConfigLike | None,
    checkpoint: str | Path,
    inputs: str | Path,
    out_dir: str | Path | None = None,
    *,
    overwrite: bool = False,
    baseline: tuple[ConfigLike, str | Path] | None = None,
    num_shown: int = 4,
    num_atoms: int | None = None,
    up: str = 'y',
    turn: str | None = None,
    image_bits: int | None = None,
    bands: Sequence[int] | None = None,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> dict[str, dict[str, float]]:
    """Measure a model's attention layers, and write ``index.html``.

    Args:
        config: A config file, a shipped config's name, or a loaded config.
            With None, it is the one that the checkpoint records.
        checkpoint: The weights of a segmenter or a classifier.
        inputs: An image or a cloud, or a folder of them.
        out_dir: Where to write. Defaults to ``'inspection'``, with a number
            if that is taken.
        overwrite: Whether to replace files that this call did not write.
        baseline: The config and the checkpoint of a second model, whose maps
            are drawn beside the first's. Defaults to None.
        num_shown: Inputs whose maps are drawn. Defaults to 4.
        num_atoms: Atoms drawn for each block. Defaults to all, up to 768 in
            the model.
        up: The axis that clouds are drawn with upwards, ``'y'`` or ``'z'``.
            Defaults to ``'y'``.
        turn: Rotate clouds, ``'y-to-z'`` or ``'z-to-y'``. Defaults to None.
        image_bits: How many bits of a 16-bit image make white. Defaults to
            the config's.
        bands: The files' bands to read, as for ``predict``.
        device: Such as ``'cpu'``. Defaults to a GPU if there is one.
        cfg_options: Overrides of the config.

    Returns:
        Each block's figures, as in ``result['layers.0']['zero_codes']``.

    Raises:
        ValueError: If an output's name is taken. Or if an input is
            unreadable, once the others are written.
    """
    check_counts(num_shown=num_shown)
    if num_atoms is not None:
        check_counts(num_atoms=num_atoms)
    if up not in ('y', 'z'):
        raise ValueError(f"up must be 'y' or 'z', got {up!r}.")
    pairs = [(config, checkpoint)]
    if baseline:
        pairs.append(baseline)
    checkpoints = [str(path) for _, path in pairs]
    for name in checkpoints:
        refuse_onnx(name)
    source, out = Path(inputs), None if out_dir is None else Path(out_dir)
    skip, device = _skip_outputs(source, out), choose_device(device)
    reading: Any = dict(device=device, bands=bands, image_bits=image_bits)
    first = load(checkpoint, config, cfg_options=cfg_options, **reading)
    others = [load(path, given, **reading) for given, path in pairs[1:]]
    for other in others:
        _check_comparable(first, other)
    model, *baselines = (
        _Inspected(one, path, up)
        for one, path in zip([first, *others], checkpoints, strict=True)
    )
    files = Inputs(first, source, skip, turn)
    cfgs = [x.backend.cfg for x in (model, *baselines)]
    options = num_shown, num_atoms, up, turn, first.spec.bands
    writer = Writer(
        'inspect',
        checkpoints,
        ([*map(inference_settings, cfgs)], options),
        overwrite,
        data=[files.root / name for name in files.names],
        listed=partial(config_files, *cfgs),
    )
    shown = min(num_shown, len(files.names))
    paths = partial(output_paths, unit=files.unit, num_shown=shown)
    out = out or writer.default_folder(_OUT_DIR, paths)
    writer.claim(*paths(out))

    with writer.files(out) as scratch:
        legend = dict(classes=first.classes, palette=first.spec.palette)
        report = Report(files.unit, legend, len(files.names))
        for index, data in files.each('Inspecting'):
            is_shown = len(report.maps) < num_shown
            results = [model.measure(data, is_shown)]
            if is_shown and baselines:
                classes = results[0].classes
                results.append(baselines[0].measure(data, True, classes))
            report.add(index, *results)
        if not report.blocks:
            files.refuse_unreadable()

        with_atoms = sum(bool(x.signals) for x in report.blocks.values())
        count = num_atoms or max(_MAX_CARDS // max(with_atoms, 1), 1)
        report.add_cards(count, partial(model.card_source, files))
        write_outputs(scratch, report, checkpoints, files)
    page = out / 'index.html'
    print(f'Inspected {files.summary()}: {page}', file=sys.stderr)
    files.refuse_unreadable()
    return report.metrics()


class _Inspected:
    """Measures a predictor's mixers, on the inputs that it prepares."""

    def __init__(self, predictor: Predictor, name: str, up: str) -> None:
        self.backend = cast(TorchBackend, predictor.backend)
        self._prepare = predictor.prepare
        try:
            self._inspector = build_inspector(self.backend.model, up)
        except ValueError as error:
            raise ValueError(f'{name}: {error}') from None

    def measure(
        self, data: Any, with_maps: bool, classes: list[int] | None = None
    ) -> Result:
        with isolated_eval(self.backend.model):
            return self._inspector.run(self._batch(data), with_maps, classes)

    def card_source(self, files: Inputs, index: int) -> Any:
        if (data := files.read(name := files.names[index])) is None:
            raise ValueError(
                f'{files.root / name} was changed or removed during the run.'
            )
        with isolated_eval(self.backend.model):
            return self._inspector.card_source(self._batch(data))

    def _batch(self, data: Any) -> Any:
        return self.backend.batch(self._prepare(data))


def _check_comparable(model: Predictor, baseline: Predictor) -> None:
    if model.spec.task != baseline.spec.task:
        raise ValueError(
            f'The model is for {model.spec.task}, and its --baseline for '
            f'{baseline.spec.task}.'
        )
    if model.classes != baseline.classes:
        raise ValueError(
            'The --baseline has other classes than the model, so their '
            'maps cannot be paired.'
        )


def _skip_outputs(source: Path, out: Path | None) -> Skip:
    """Return a filter that keeps earlier outputs out of the inputs."""
    root = (source.parent if source.is_file() else source).resolve()
    if out and out.resolve() == root:
        raise ValueError(
            f'Writing to {out} would mix outputs with the inputs there. '
            'Choose another --out-dir.'
        )
    outs = [out] if out else default_folders(_OUT_DIR)
    written = {folder.resolve() for folder in outs} - {root}
    return lambda path: path.parent.resolve() in written
