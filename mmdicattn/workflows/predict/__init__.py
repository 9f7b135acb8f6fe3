"""``mmdicattn predict``: images or clouds in; label maps or classes out."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import get_dist_info, is_main_process
from rich.console import Console
from rich.progress import track

from mmdicattn import __version__
from mmdicattn.inference.configs import SEGMENTATION, require_task
from mmdicattn.inference.onnx_backend import is_onnx, onnx_device
from mmdicattn.inference.precision import AUTO
from mmdicattn.inference.predictor import Predictor
from mmdicattn.io.writer import Writer, default_folders
from mmdicattn.runtime.config import ConfigLike
from mmdicattn.runtime.inputs import Inputs, Skip
from mmdicattn.runtime.launch import launch, process_group
from mmdicattn.runtime.load import load
from mmdicattn.validation import check_counts
from mmdicattn.workflows.config_files import config_files, inference_settings

from .outputs import FOLDERS, Outputs
from .segment import gather, segment
from .threads import mapped

__all__ = ['predict']

_OUT_DIR = 'predictions'


def predict(
    checkpoint: str | Path,
    inputs: Any,
    *,
    config: ConfigLike | None = None,
    out_dir: str | Path | None = None,
    overwrite: bool = False,
    polygons: bool = False,
    scale: float | None = None,
    whole: bool = False,
    memory: int | None = None,
    bands: Sequence[int] | None = None,
    device: str | None = None,
    precision: str = AUTO,
    nproc: int | None = None,
    launcher: str = 'none',
    turn: str | None = None,
    image_bits: int | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Segment or classify images, or classify clouds, and write the results.

    A segmenter keeps the outputs that the same call has finished before. The
    arguments that are not listed are those of :func:`mmdicattn.load`.

    Args:
        inputs: An image or a cloud, or a folder of them. For an RGB array or
            a PIL image, nothing is written.
        out_dir: The folder to write to. Defaults to 'predictions', or if that
            is taken to 'predictions_2', and so on.
        overwrite: Whether to replace files that this call did not write.
        polygons: Also write the labels as labelme's files, or as GeoJSON.
        precision: As for ``load``, but it defaults to 'auto', and is printed.
        nproc: Start so many processes, which share the tiles and the files.
        launcher: 'pytorch', 'slurm' or 'mpi', if that started this process.
        turn: 'y-to-z' or 'z-to-y', to rotate clouds from the files' up axis
            to the training data's.

    Returns:
        A dict for each input. A classifier's are the rows of
        ``predictions.json``. A segmenter's hold the 'image', and as 'labels'
        the path of its label map, or for an array the labels themselves.

    Raises:
        ValueError: If an output's name is taken. Or if some files are
            unreadable, once the others are done.
    """
    arguments = dict(locals())
    names = 'scale', 'whole', 'memory', 'bands', 'image_bits', 'cfg_options'
    options = {name: arguments[name] for name in (*names, 'precision')}
    if not isinstance(inputs, str | Path):
        model = load(checkpoint, config, device=device, **options)
        _state_precision(model)
        if model.spec.task == SEGMENTATION:
            return [dict(labels=model(inputs))]
        return [_row(model, model.scores(inputs))]

    source, out = Path(inputs), None if out_dir is None else Path(out_dir)
    is_output = _output_filter(source, out)
    device = onnx_device(device) if is_onnx(checkpoint) else device
    if nproc is not None and launcher == 'none':
        check_counts(nproc=nproc)
        return launch(predict, dict(arguments, device=device))

    with process_group(launcher, device) as chosen:
        model = load(checkpoint, config, device=chosen, **options)
        _state_precision(model)
        if polygons:
            require_task(model.spec.task, '--polygons', SEGMENTATION)
        files = Inputs(model, source, is_output, turn)
        writer = _writer(model, checkpoint, files, turn, overwrite)
        if model.spec.task == SEGMENTATION:
            outputs = Outputs(writer, model, files, polygons)
            outputs.use(out := _claim(writer, out, outputs.pending))
            rows = segment(model, files, outputs)
        else:
            out = _claim(writer, out, lambda x: [x / 'predictions.json'])
            rows = _classify(model, files, writer, out / 'predictions.json')
        is_reporting = is_main_process()
    if is_reporting:
        print(f'Results for {files.summary()}: {out}', file=sys.stderr)
        files.refuse_unreadable()
    return rows


def _state_precision(model: Predictor) -> None:
    if is_main_process():
        print(f'Precision: {model.precision}', file=sys.stderr)


def _writer(
    model: Predictor,
    checkpoint: str | Path,
    files: Inputs,
    turn: str | None,
    overwrite: bool,
) -> Writer:
    cfg = getattr(model.backend, 'cfg', Config())
    side_file = Path(f'{checkpoint}.data').expanduser()  # A large ONNX file's.
    settings = model.spec.to_json(), inference_settings(cfg), model.tiling
    # A segmenter's outputs count their own image alone, so that a folder may
    # grow. A classifier's one file counts them all.
    names = [] if model.spec.task == SEGMENTATION else files.names
    return Writer(
        'predict',
        [checkpoint, *filter(Path.exists, [side_file]), files.root],
        (__version__, *settings, turn, model.precision),
        overwrite,
        data=[files.root / name for name in names],
        listed=partial(config_files, cfg),
    )


def _output_filter(source: Path, out: Path | None) -> Skip:
    """Keep earlier outputs out of the inputs, if they lie in ``source``."""
    real = source.resolve()
    outs = [out] if out else default_folders(_OUT_DIR)
    written = [(x / part).resolve() for x in outs for part in FOLDERS]
    below = [x for x in written if not real.is_relative_to(x)]
    if out and (below != written or real == out.resolve()):
        raise ValueError(
            f'Writing to {out} would mix outputs with the inputs in {source}. '
            'Choose another --out-dir.'
        )
    return lambda path: any(map(path.parent.resolve().is_relative_to, below))


def _claim(
    writer: Writer, out: Path | None, pending: Callable[[Path], list[Path]]
) -> Path:
    """Let the first process choose the folder, and check the names in it."""

    def claim() -> Path:
        folder = out or writer.default_folder(_OUT_DIR, pending)
        writer.claim(*pending(folder))
        return folder

    return gather(claim, first_only=True)[0]


def _classify(
    model: Predictor, files: Inputs, writer: Writer, out: Path
) -> list[dict[str, Any]]:
    def classify(name: Path) -> dict[str, Any] | None:
        if (data := files.read(name)) is None:
            return None
        scores = model.backend.scores(model.prepare(data))
        return {files.unit: str(name), **_row(model, scores)}

    rank, processes = get_dist_info()
    numbers = range(rank, len(files.names), processes)
    names = files.names[rank::processes]
    bar = Console(stderr=True, quiet=rank > 0)
    with mapped(classify, names, model.allows_threads) as results:
        own = track(results, 'Predicting', len(names), console=bar)
        found = {k: x for k, x in zip(numbers, own, strict=True) if x}
    files.share_errors()
    found = {k: v for part in gather(lambda: found) for k, v in part.items()}
    rows = [found[number] for number in sorted(found)]
    if is_main_process():
        with writer.file(out) as path:
            path.write_text(json.dumps(rows, indent=1) + '\n')
        for row in rows:
            print(
                row[files.unit], row['class'], f'{row["score"]:.3f}', sep='\t'
            )
    return rows


def _row(model: Predictor, scores: Any) -> dict[str, Any]:
    label = int(scores.argmax())
    score = round(float(scores[label]), 4)
    return {'label': label, 'class': model.spec.classes[label], 'score': score}
