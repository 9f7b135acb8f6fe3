"""``mmdicattn predict``: images or clouds in; label maps or classes out."""

import hashlib
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import get_dist_info, is_main_process

from mmdicattn import __version__
from mmdicattn.io.atomic import atomic_file
from mmdicattn.io.encoding import Encoding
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

from .outputs import FOLDERS, Outputs, protect_annotations
from .segment import gather, segment

__all__ = ['predict']


def predict(
    checkpoint: str | Path,
    inputs: str | Path,
    *,
    config: ConfigLike | None = None,
    out_dir: str | Path = 'predictions',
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
        out_dir: The folder to write to. Defaults to 'predictions'.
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
        ValueError: If some files are unreadable, once the others are done.
    """
    arguments = dict(locals())
    source, out, path = Path(inputs), Path(out_dir), Path(checkpoint)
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
        if model.is_segmenter:
            if Encoding.of(model.metainfo):
                gather(lambda: protect_annotations(cfg, out), first_only=True)
            tiling = model.tiling()
            stamp = _stamp(path, cfg, tiling, files.reading)
            outputs = Outputs(out, model, files, stamp, tiling is not None)
            rows = segment(model, tiling, files, outputs)
        else:
            rows = _classify(model, files, out)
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


def _output_filter(source: Path, out: Path) -> Skip:
    written = [(out / part).resolve() for part in FOLDERS]

    def is_output(path: Path) -> bool:
        return any(map(path.resolve().is_relative_to, written))

    if is_output(source) or source.resolve() == out.resolve():
        raise ValueError(
            f'Writing to {out} could overwrite files in {source}. Choose '
            'another --out-dir.'
        )
    return is_output


def _stamp(weights: Path, cfg: Config, *settings: object) -> str:
    """Hash all that decides an image's labels, but for the image."""
    recipe = (
        __version__,
        cfg.get('model'),
        cfg.get('test_dataloader'),
        settings,
    )
    digest = hashlib.sha256(ascii(recipe).encode())
    local = weights.expanduser()
    digest.update(local.read_bytes() if local.is_file() else bytes(weights))
    return digest.hexdigest()


def _classify(model: Model, files: Images, out: Path) -> list[dict[str, Any]]:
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
        with atomic_file(out / 'predictions.json') as path:
            path.write_text(json.dumps(rows, indent=1) + '\n')
        for row in rows:
            print(
                row[files.unit], row['class'], f'{row["score"]:.3f}', sep='\t'
            )
    return rows
