"""The files that ``test`` and ``attack`` write, through the one writer."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import mmengine
from mmengine.config import Config
from mmengine.evaluator import DumpResults
from mmengine.registry import DATASETS, init_default_scope

from mmdicattn.engine.distinct_names import distinct_names
from mmdicattn.inference.configs import (
    DETECTION,
    SEGMENTATION,
    task_of,
    type_name,
)
from mmdicattn.io.writer import Writer
from mmdicattn.runtime.data_folders import datasets_in
from mmdicattn.workflows.config_files import config_files, inference_settings


class Outputs(Writer):
    """A writer whose inputs are a checkpoint, a config and its test set."""

    def __init__(self, command: str, cfg: Config, overwrite: bool) -> None:
        samples = list(_samples(cfg))
        self._cfg, self._images = cfg, [x['img_path'] for x in samples]
        keys = 'img_path', 'seg_map_path'
        super().__init__(
            command,
            [cfg.load_from],
            (inference_settings(cfg), [x.get('gt_label') for x in samples]),
            overwrite,
            data=[x[key] for x in samples for key in keys if x.get(key)],
            listed=partial(config_files, cfg),
        )

    def claim_label_maps(self, folder: Path) -> None:
        names = self._names(by_stem=True)
        self.claim(*(folder / f'{Path(x).stem}.png' for x in names))

    def claim_drawings(self, folder: Path, by_stem: bool) -> None:
        """Each host's visualization hook has its own way to name them."""
        names = self._names(by_stem)
        if task_of(self._cfg) == SEGMENTATION:
            names = [f'vis_data/vis_image/test_{x}_0.png' for x in names]
        elif not names:  # CIFAR's samples have only numbers.
            names = ['0_0.png', *(x.name for x in folder.glob('[0-9]*_0.png'))]
        elif task_of(self._cfg) != DETECTION:
            names = [f'{x}_0.png' for x in names]
        self.claim(*(folder / name for name in names))

    def dump(self, content: Any, path: str | Path) -> None:
        """As ``mmengine.dump``, in the format that the suffix names."""
        kind = str(path).rpartition('.')[2]
        with self.file(path) as partial, partial.open('wb') as file:
            if kind in ('pkl', 'pickle'):
                mmengine.dump(content, file, kind)
            else:
                file.write(mmengine.dump(content, file_format=kind).encode())

    def _names(self, by_stem: bool) -> list[str]:
        renamed = distinct_names(self._images, by_stem)
        return [renamed.get(x, Path(x).name) for x in self._images]


class Predictions(DumpResults):
    """mmengine's ``DumpResults``, through the writer."""

    def __init__(self, path: str, outputs: Outputs) -> None:
        super().__init__(path, collect_device='gpu')
        self._outputs = outputs

    def compute_metrics(self, results: Sequence[Any]) -> dict[str, float]:
        self._outputs.dump(results, self.out_file_path)
        return {}


def _samples(cfg: Config) -> Iterator[dict[str, Any]]:
    """Yield the test set's samples, where each is an image file."""
    init_default_scope(cfg.get('default_scope', 'mmengine'))
    for settings in datasets_in(cfg.test_dataloader):
        steps = map(type_name, settings.get('pipeline') or [])
        if any(step.startswith('Load') for step in steps):
            dataset = DATASETS.build(settings)
            samples = map(dataset.get_data_info, range(len(dataset)))
            yield from (x for x in samples if x.get('img_path'))
