"""``mmdicattn inspect``: draw what a model's attention layers have learned."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmdicattn.inspection.inspector import Result, build_inspector
from mmdicattn.inspection.recording import isolated_eval
from mmdicattn.inspection.report import Report
from mmdicattn.io.writer import Writer, default_folders
from mmdicattn.runtime.config import (
    ConfigLike,
    is_detector,
    is_segmenter,
    load_config,
)
from mmdicattn.runtime.device import choose_device
from mmdicattn.runtime.inputs import Images, Skip, find_inputs
from mmdicattn.runtime.pipelines import takes_clouds
from mmdicattn.runtime.predictor import Predictor
from mmdicattn.validation import check_counts
from mmdicattn.workflows.config_files import config_files, inference_settings

from .outputs import output_paths, write_outputs

__all__ = ['inspect']

_OUT_DIR = 'inspection'
_MAX_CARDS = 768  # They take about 4 MB of the page.


def inspect(
    config: ConfigLike,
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
) -> dict[str, dict[str, float]]:
    """Measure a model's attention layers, and write ``index.html``.

    Args:
        config: A config file, a shipped config's name, or a loaded config.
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
    cfgs = [load_config(given) for given, _ in pairs]
    checkpoints = [str(path) for _, path in pairs]
    _check_tasks(cfgs)
    source, out = Path(inputs), None if out_dir is None else Path(out_dir)
    skip = _skip_outputs(source, out)
    files = find_inputs(cfgs[0], source, skip, turn, image_bits, bands)
    load = partial(_Model, device=choose_device(device), up=up)
    options = num_shown, num_atoms, up, turn, files.reading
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
        model, *baselines = map(load, cfgs, checkpoints)
        for other in baselines:
            _check_classes(model, other)
        report = Report(model.unit, model.metainfo, len(files.names))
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


class _Model(Predictor):
    """A predictor that measures its model's mixers on decoded files."""

    def __init__(
        self, cfg: Config, checkpoint: str, device: str, up: str
    ) -> None:
        super().__init__(cfg, checkpoint, device)
        try:
            self._inspector = build_inspector(self.model, up)
        except ValueError as error:
            raise ValueError(f'{checkpoint}: {error}') from None
        self.unit = self._inspector.unit

    def measure(
        self, data: Any, with_maps: bool, classes: list[int] | None = None
    ) -> Result:
        with isolated_eval(self.model):
            return self._inspector.run(self.batch(data), with_maps, classes)

    def card_source(self, files: Images, index: int) -> Any:
        if (data := files.read(name := files.names[index])) is None:
            raise ValueError(
                f'{files.root / name} was changed or removed during the run.'
            )
        with isolated_eval(self.model):
            return self._inspector.card_source(self.batch(data))


def _check_tasks(cfgs: Sequence[Config]) -> None:
    if any(map(is_detector, cfgs)):
        raise ValueError('inspect serves segmenters and classifiers only.')
    if len(set(map(is_segmenter, cfgs))) > 1:
        raise ValueError(
            'The model and its --baseline must both be segmenters, or both '
            'classifiers.'
        )
    if len(set(map(takes_clouds, cfgs))) > 1:
        raise ValueError(
            'The model and its --baseline must both take images, or both '
            'clouds.'
        )


def _check_classes(*models: Predictor) -> None:
    heads = [getattr(x.model, 'head', x.model) for x in models]
    counts = {getattr(head, 'num_classes', None) for head in heads}
    # A checkpoint without class names is compared by its count alone.
    names = {tuple(x.metainfo.get('classes') or ()) for x in models} - {()}
    if len(counts) > 1 or len(names) > 1:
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
