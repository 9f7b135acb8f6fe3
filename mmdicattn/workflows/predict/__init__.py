"""``mmdicattn predict``: images or clouds in; label maps or classes out."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import get_dist_info, is_main_process

from mmdicattn import __version__
from mmdicattn.io.writer import Writer, default_folders
from mmdicattn.runtime.config import (
    ConfigLike,
    checkpoint_config,
    is_detector,
    is_segmenter,
)
from mmdicattn.runtime.inputs import Images, Skip, find_files, find_inputs
from mmdicattn.runtime.launch import launch, process_group
from mmdicattn.runtime.onnx_predictor import OnnxPredictor, onnx_device
from mmdicattn.runtime.predictor import Model, Predictor
from mmdicattn.runtime.scale import set_scale
from mmdicattn.validation import check_counts
from mmdicattn.workflows.config_files import config_files, inference_settings

from .outputs import FOLDERS, Outputs
from .segment import gather, segment

__all__ = ['predict']

_OUT_DIR = 'predictions'


def predict(
    checkpoint: str | Path,
    inputs: str | Path,
    *,
    config: ConfigLike | None = None,
    out_dir: str | Path | None = None,
    overwrite: bool = False,
    scale: float | None = None,
    memory: int | None = None,
    bands: Sequence[int] | None = None,
    device: str | None = None,
    nproc: int | None = None,
    launcher: str = 'none',
    turn: str | None = None,
    image_bits: int | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Segment or classify images, or classify clouds, and write the results.

    A segmenter keeps the outputs that the same call has finished before.

    Args:
        checkpoint: The weights, or an ``.onnx`` file from ``export``.
        inputs: An image or a cloud, or a folder of them.
        config: A file, the name of a shipped config, or a ``Config``.
            Defaults to the one that the checkpoint records.
        out_dir: The folder to write to. Defaults to 'predictions', or if that
            is taken to 'predictions_2', and so on.
        overwrite: Whether to replace files that this call did not write.
        scale: Resize images by this factor, and segment them in tiles. 1 is
            their own resolution. Defaults to what the config does.
        memory: The MiB that a tile may take. Defaults to 512.
        bands: The files' bands to read, counted from 1. Defaults to the
            config's.
        device: Such as 'cpu' or 'cuda:1'. Defaults to a GPU if there is one.
        nproc: Start so many processes, which share the tiles and the files.
        launcher: 'pytorch', 'slurm' or 'mpi', if that started this process.
        turn: 'y-to-z' or 'z-to-y', to rotate clouds from the files' up axis
            to the training data's.
        image_bits: How many bits of a 16-bit image make white, such as 12.
        cfg_options: Overrides of the config.

    Returns:
        A dict for each input. A classifier's are the rows of
        ``predictions.json``. A segmenter's hold the 'image', and the path of
        its label map as 'labels'.

    Raises:
        ValueError: If an output's name is taken. Or if some files are
            unreadable, once the others are done.
    """
    arguments = dict(locals())
    source, path = Path(inputs), Path(checkpoint)
    out = None if out_dir is None else Path(out_dir)
    is_output = _output_filter(source, out)
    if is_onnx := path.suffix == '.onnx':
        if config is not None or cfg_options:
            raise ValueError(f'{path} needs no config, and takes no options.')
        cfg, device = Config(), onnx_device(device)
    else:
        cfg = _config(str(checkpoint), config, cfg_options, scale, memory)
        files = find_inputs(cfg, source, is_output, turn, image_bits, bands)
    if nproc is not None and launcher == 'none':
        check_counts(nproc=nproc)
        return launch(predict, dict(arguments, device=device))

    with process_group(launcher, device) as chosen:
        model: Model
        if is_onnx:
            model = OnnxPredictor(path.expanduser(), chosen, scale, memory)
            options = turn, image_bits, bands
            files = find_files(model.reading, source, is_output, *options)
        else:
            model = Predictor(cfg, str(checkpoint), chosen)
        # A segmenter's outputs count their own image alone, so that a folder
        # may grow. A classifier's one file counts them all.
        tiling = model.tiling() if model.is_segmenter else None
        paths = [files.root / name for name in files.names]
        side_file = Path(f'{path.expanduser()}.data')  # A large ONNX file's.
        writer = Writer(
            'predict',
            [checkpoint, *filter(Path.exists, [side_file]), files.root],
            (
                __version__,
                inference_settings(cfg),
                tiling,
                files.reading,
                turn,
            ),
            overwrite,
            data=[] if model.is_segmenter else paths,
            listed=partial(config_files, cfg),
        )
        if model.is_segmenter:
            outputs = Outputs(writer, model, files, tiling is not None)
            outputs.use(out := _claim(writer, out, outputs.pending))
            rows = segment(model, tiling, files, outputs)
        else:
            out = _claim(writer, out, lambda x: [x / 'predictions.json'])
            rows = _classify(model, files, writer, out / 'predictions.json')
        is_reporting = is_main_process()
    if is_reporting:
        print(f'Wrote {files.summary()} to {out}', file=sys.stderr)
        files.refuse_unreadable()
    return rows


def _config(
    checkpoint: str,
    config: ConfigLike | None,
    options: Mapping[str, Any] | None,
    scale: float | None,
    memory: int | None,
) -> Config:
    cfg = checkpoint_config(checkpoint, config, options)
    if is_detector(cfg):
        raise ValueError(
            "predict serves segmenters and classifiers. Use mmdet's "
            'inference_detector for a detector.'
        )
    set_scale(cfg, scale, memory)
    if is_segmenter(cfg) and cfg.model.get('test_cfg'):
        cfg.model.test_cfg.labels_only = True
    return cfg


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
    model: Model, files: Images, writer: Writer, out: Path
) -> list[dict[str, Any]]:
    classes, found = model.metainfo.get('classes'), {}
    rank, processes = get_dist_info()
    for number, content in files.each('Predicting', rank, processes):
        scores = model.scores(content)
        label = int(scores.argmax())
        found[number] = {
            files.unit: str(files.names[number]),
            'label': label,
            'class': classes[label] if classes else str(label),
            'score': round(float(scores[label]), 4),
        }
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
