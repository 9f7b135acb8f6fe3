"""``mmdicattn inspect``: images in; pictures, figures and one page out."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config
from rich.console import Console
from rich.progress import track

from ...engine._white_box._inspector import Inspector, View
from ...engine._white_box._survey import Survey
from ...engine._white_box._undisturbed import undisturbed
from .._config import is_detector, is_segmenter
from .._files import staged
from .._images import find_images, read_image, refuse_unreadable
from .._predictor import Predictor
from ._figures import write_figures
from ._page import write_page

_CARDS = 768  # About 4 MB of the page.


class Model(NamedTuple):
    cfg: Config
    checkpoint: str


class _Subject:
    """A loaded model, which looks at decoded files."""

    def __init__(self, model: Model, device: str | None) -> None:
        self.predictor = Predictor(*model, device)
        try:
            self.inspector = Inspector(self.predictor.model)
        except ValueError as error:
            raise ValueError(f'{model.checkpoint}: {error}') from None

    def look(self, image: Any, *options: Any) -> View:
        with undisturbed(self.inspector.model):
            return self.inspector.look(self.predictor.batch(image), *options)

    def picture(self, path: Path) -> Any:
        if (image := read_image(path)) is None:
            raise ValueError(f'{path} was changed or removed during the run.')
        return self.inspector.picture(self.predictor.batch(image))


def inspect(
    models: Sequence[Model],
    source: Path,
    out: Path,
    num_shown: int,
    num_atoms: int | None,
    device: str | None,
) -> None:
    """Look into the first model, with the maps of a second beside its own."""
    _check_tasks(models)
    root, names = _find_images(source, out)
    with staged(out) as scratch:
        subject, *others = (_Subject(model, device) for model in models)
        _check_classes(subject, others)
        survey = Survey(subject.predictor.metainfo, len(names))
        unreadable: list[Path] = []
        bar = Console(stderr=True)
        for number, name in enumerate(track(names, 'Inspecting', console=bar)):
            if (image := read_image(root / name)) is None:
                unreadable.append(name)
                continue
            is_shown = len(survey.maps) < num_shown
            view = subject.look(image, is_shown)
            beside = others if is_shown else []
            views = [other.look(image, True, view.classes) for other in beside]
            survey.add(number, view, *views)
        if not survey.tallies:
            refuse_unreadable([root / name for name in unreadable])

        blocks = sum(bool(tally.uses) for tally in survey.tallies.values())
        survey.add_cards(
            num_atoms or max(_CARDS // max(blocks, 1), 1),
            lambda number: subject.picture(root / names[number]),
        )
        for title, picture in survey.pictures():
            picture.save(scratch / f'{title}.png')
        write_figures(scratch / 'figures.json', survey)
        checkpoints = [model.checkpoint for model in models]
        write_page(scratch, survey, checkpoints, names, unreadable)
    done, page = len(names) - len(unreadable), out / 'index.html'
    print(f'Inspected {done} of {len(names)} images: {page}', file=sys.stderr)
    refuse_unreadable([root / name for name in unreadable])


def _check_tasks(models: Sequence[Model]) -> None:
    if any(is_detector(model.cfg) for model in models):
        raise ValueError('inspect serves segmenters and classifiers only.')
    if len({is_segmenter(model.cfg) for model in models}) > 1:
        raise ValueError(
            'The model and its --baseline must both be segmenters, or both '
            'classifiers.'
        )


def _check_classes(subject: _Subject, others: Sequence[_Subject]) -> None:
    def classes(of: _Subject) -> tuple[Any, list[str]]:
        model, meta = of.predictor.model, of.predictor.metainfo
        count = getattr(getattr(model, 'head', model), 'num_classes', None)
        return count, list(meta.get('classes') or [])

    count, names = classes(subject)
    for their_count, theirs in map(classes, others):
        if count != their_count or (names and theirs and names != theirs):
            raise ValueError(
                'The --baseline has other classes than the model, so their '
                'maps cannot be paired.'
            )


def _find_images(source: Path, out: Path) -> tuple[Path, list[Path]]:
    written = out.resolve()
    if written == (source.parent if source.is_file() else source).resolve():
        raise ValueError(
            f'Writing to {out} could overwrite the images there. Choose '
            'another --out-dir.'
        )
    return find_images(source, lambda path: path.parent.resolve() == written)
