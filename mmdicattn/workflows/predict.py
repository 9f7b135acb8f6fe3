"""``mmdicattn predict``: images or clouds in; label maps or classes out."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from PIL import Image

from mmdicattn.io.encoding import Encoding
from mmdicattn.io.images import undo_orientation
from mmdicattn.runtime.config import (
    ConfigLike,
    checkpoint_config,
    is_detector,
    is_segmenter,
)
from mmdicattn.runtime.data_folders import datasets_in
from mmdicattn.runtime.device import choose_device
from mmdicattn.runtime.inputs import Images, Skip, find_inputs
from mmdicattn.runtime.predictor import Predictor

__all__ = ['predict']

Results = Iterator[tuple[Path, np.ndarray, Any]]
_FOLDERS = 'labels', 'masks', 'overlays'


def predict(
    checkpoint: str | Path,
    inputs: str | Path,
    *,
    config: ConfigLike | None = None,
    out_dir: str | Path = 'predictions',
    device: str | None = None,
    turn: str | None = None,
    image_bits: int | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Segment or classify images, or classify clouds, and write the results.

    Args:
        checkpoint: The weights.
        inputs: An image or a cloud, or a folder of them.
        config: A file, the name of a shipped config, or a ``Config``.
            Defaults to the one that the checkpoint records.
        out_dir: The folder to write to. Defaults to 'predictions'.
        device: Such as 'cpu' or 'cuda:1'. Defaults to a GPU if there is one.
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
    cfg = checkpoint_config(str(checkpoint), config, cfg_options)
    if is_detector(cfg):
        raise ValueError(
            "predict serves segmenters and classifiers. Use mmdet's "
            'inference_detector for a detector.'
        )
    source, out = Path(inputs), Path(out_dir)
    is_output = _output_filter(source, out)
    files = find_inputs(cfg, source, is_output, turn, image_bits)
    if is_segmenter(cfg) and cfg.model.get('test_cfg'):
        cfg.model.test_cfg.labels_only = True
    predictor = Predictor(cfg, str(checkpoint), choose_device(device))
    results = (
        (files.names[number], content, predictor(content))
        for number, content in files.each('Predicting')
    )
    if Encoding.of(predictor.metainfo):
        _protect_annotations(cfg, out)
    out.mkdir(parents=True, exist_ok=True)
    if is_segmenter(cfg):
        rows = _write_masks(results, files, predictor, out)
    else:
        rows = _write_classes(results, files.unit, predictor, out)
    print(f'Wrote {files.summary()} to {out}', file=sys.stderr)
    files.refuse_unreadable()
    return rows


def _output_filter(source: Path, out: Path) -> Skip:
    written = [(out / part).resolve() for part in _FOLDERS]

    def is_output(path: Path) -> bool:
        return any(map(path.resolve().is_relative_to, written))

    if is_output(source) or source.resolve() == out.resolve():
        raise ValueError(
            f'Writing to {out} could overwrite files in {source}. Choose '
            'another --out-dir.'
        )
    return is_output


def _protect_annotations(cfg: Config, out: Path) -> None:
    """Refuse to overwrite true masks, which predictions look just like."""
    loaders = (cfg.get(f'{x}_dataloader') for x in ('train', 'val', 'test'))
    mask_folders = [
        Path(dataset.get('data_root') or '', folder).resolve()
        for loader in loaders
        for dataset in datasets_in(loader or {})
        if (folder := dataset.get('data_prefix', {}).get('seg_map_path'))
    ]
    has_predictions = (out / 'overlays').is_dir()
    for path in (out / x for x in ('masks', 'labels', 'classes.txt')):
        has_masks = any(x.is_relative_to(path.resolve()) for x in mask_folders)
        if path.exists() and (has_masks or not has_predictions):
            raise ValueError(
                f'{path} seems to be your own, and would be overwritten. '
                'Choose another --out-dir.'
            )


def _png_names(names: list[Path]) -> dict[Path, Path]:
    """Name outputs by stem, but keep a.jpg and a.png apart."""
    stems = Counter(str(name.with_suffix('')).lower() for name in names)
    clash = max(stems.values()) > 1
    return {
        name: Path(f'{name}.png') if clash else name.with_suffix('.png')
        for name in names
    }


def _write_masks(
    results: Results, inputs: Images, model: Predictor, out: Path
) -> list[dict[str, Any]]:
    # mmseg is slow to import, and a classifier does not need it.
    from mmseg.visualization import SegLocalVisualizer

    count = model.model.num_classes
    classes = model.metainfo.get('classes') or list(map(str, range(count)))
    palette = model.metainfo.get('palette') or (
        np.random.default_rng(0).integers(256, size=(count, 3)).tolist()
    )
    visualizer = SegLocalVisualizer(alpha=0.5)
    visualizer.dataset_meta = dict(classes=classes, palette=palette)
    (out / 'overlays').mkdir(exist_ok=True)  # Later runs look for it.
    (out / 'classes.txt').write_text('\n'.join(classes) + '\n', 'utf-8')
    targets, encoding = _png_names(inputs.names), Encoding.of(model.metainfo)

    rows = []
    for name, image, sample in results:
        labels = sample.pred_sem_seg.data[0].cpu().numpy()
        if count > 256:
            label_map = Image.fromarray(labels.astype(np.uint16))
        else:
            label_map = Image.fromarray(labels.astype(np.uint8))
            label_map.putpalette(np.array(palette, np.uint8).tobytes())
        path = out / 'labels' / targets[name]
        _save(label_map, path)
        if encoding is not None:
            if encoding.exif == 'stored':
                labels = undo_orientation(labels, inputs.orientation)
            _save(encoding.encode(labels), out / 'masks' / targets[name])
        visualizer.add_datasample(
            name.name,
            image[..., ::-1].copy(),
            sample,
            draw_gt=False,
            out_file=str(out / 'overlays' / targets[name]),
        )
        rows.append(dict(image=str(name), labels=str(path)))
    return rows


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def _write_classes(
    results: Results, unit: str, model: Predictor, out: Path
) -> list[dict[str, Any]]:
    classes = model.metainfo.get('classes')
    rows = []
    for name, _, sample in results:
        label = int(sample.pred_label)
        score = round(float(sample.pred_score[label]), 4)
        title = classes[label] if classes else str(label)
        rows.append(
            {unit: str(name), 'label': label, 'class': title, 'score': score}
        )
    (out / 'predictions.json').write_text(json.dumps(rows, indent=1) + '\n')
    for row in rows:
        print(row[unit], row['class'], f'{row["score"]:.3f}', sep='\t')
    return rows
