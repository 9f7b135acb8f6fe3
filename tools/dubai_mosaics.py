"""Join the nine parts of each Dubai scene into one mosaic.

    python tools/dubai_mosaics.py data/dubai data/dubai-mosaics

The result has the set's own layout, with each mosaic as its scene's part 0.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image


def join(source: Path, target: Path) -> None:
    for folder in sorted(source.glob('Tile */images')):
        for kind, suffix in ('images', 'jpg'), ('masks', 'png'):
            paths = sorted(
                folder.with_name(kind).glob(f'image_part_*.{suffix}')
            )
            parts = [np.asarray(Image.open(x).convert('RGB')) for x in paths]
            rows = [np.hstack(parts[start : start + 3]) for start in (0, 3, 6)]
            out = target / folder.parent.name / kind / 'image_part_000.tif'
            out.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.vstack(rows)).save(out, compression='tiff_lzw')
            print(out)


if __name__ == '__main__':
    join(*map(Path, sys.argv[1:]))
