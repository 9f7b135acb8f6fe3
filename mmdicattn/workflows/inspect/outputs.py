"""The files that ``inspect`` writes: pictures, figures.json and the page."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdicattn.inspection.drawing import Legend
from mmdicattn.inspection.report import Report
from mmdicattn.inspection.stats import METRIC_TITLES, BlockStats
from mmdicattn.io.pages import write_page
from mmdicattn.runtime.inputs import Inputs


def output_paths(folder: Path, unit: str, num_shown: int) -> list[Path]:
    """List what may be written. Only the model knows its blocks' names."""
    names = ['index.html', 'figures.json', 'blocks.png']
    for number in range(1, num_shown + 1):
        names += [f'{unit}{number}_{x}.png' for x in ('classes', 'blocks')]
    return [*(folder / x for x in names), *folder.glob('atoms_*.png')]


def write_outputs(
    folder: Path, report: Report, checkpoints: Sequence[str], inputs: Inputs
) -> None:
    for name, picture in report.pictures():
        picture.save(folder / f'{name}.png', compress_level=1)

    blocks = [
        {
            'block': name,
            'mixer': block.mixer.kind,
            **{key: _json_number(x) for key, x in block.metrics().items()},
            'atoms': _json_atoms(block, report.legend),
        }
        for name, block in report.blocks.items()
    ]
    (folder / 'figures.json').write_text(json.dumps(blocks, indent=1) + '\n')

    write_page(
        folder / 'index.html',
        Path(__file__).with_name('page.html'),
        format_metric=_format_metric,
        report=report,
        headings=METRIC_TITLES,
        checkpoints=checkpoints,
        names=inputs.names,
        unreadable=[*inputs.unreadable],
    )


def _json_atoms(block: BlockStats, legend: Legend) -> list[dict[str, Any]]:
    if not block.signals:
        return []
    influence = map(_json_number, block.influence().tolist())
    codes = map(_json_number, block.signals['code'].mean().tolist())
    atoms: list[dict[str, Any]] = [
        dict(atom=k, influence=x, mean_code=code)
        for k, (x, code) in enumerate(zip(influence, codes, strict=True))
    ]
    for signal, stats in block.signals.items():
        for atom, ratios in zip(atoms, stats.top_classes(), strict=True):
            atom[f'classes_by_{signal}'] = [
                {'label': c, 'class': legend.name(c), 'ratio': _json_number(x)}
                for c, x in ratios.items()
            ]
    return atoms


def _json_number(value: float) -> float | None:
    """Round a number. JSON has no NaN or infinity, so those become null."""
    return round(value, 6) if math.isfinite(value) else None


def _format_metric(value: float | None, key: str) -> str:
    if value is None:
        return '–'
    if not math.isfinite(value) or key == 'unused_atoms':
        return str(value)
    is_fraction = key in ('zero_codes', 'reconstruction_error')
    return f'{value:.1%}' if is_fraction else f'{value:.3f}'
