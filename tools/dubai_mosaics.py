"""Join the nine parts of each Dubai scene into one mosaic.

    python tools/dubai_mosaics.py data/dubai data/dubai-mosaics

The result has the set's own layout, with each mosaic as its scene's part 0.
"""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from PIL import Image

from mmdicattn.io.writer import Writer
from mmdicattn.runtime.errors import exit_on_mistake


def join(source: Path, target: Path, overwrite: bool = False) -> None:
    mosaics = {
        target / scene.name / kind / 'image_part_000.tif': sorted(
            scene.glob(f'{kind}/image_part_*.{suffix}')
        )
        for scene in sorted(x.parent for x in source.glob('Tile */images'))
        for kind, suffix in [('images', 'jpg'), ('masks', 'png')]
    }
    inputs = [path for paths in mosaics.values() for path in paths]
    writer = Writer('dubai_mosaics.py', inputs, overwrite=overwrite)
    writer.root = target
    writer.claim(*mosaics)
    for out, paths in mosaics.items():
        parts = [np.asarray(Image.open(x).convert('RGB')) for x in paths]
        rows = [np.hstack(parts[start : start + 3]) for start in (0, 3, 6)]
        mosaic = Image.fromarray(np.vstack(rows))
        with writer.file(out) as partial:
            mosaic.save(partial, 'TIFF', compression='tiff_lzw')
        print(out)


if __name__ == '__main__':
    parser = ArgumentParser(description='Join the parts of each Dubai scene.')
    parser.add_argument('source', type=Path)
    parser.add_argument('target', type=Path)
    parser.add_argument('--overwrite', action='store_true')
    with exit_on_mistake():
        join(**vars(parser.parse_args()))
