"""The page and the plot of one experiment, in the work folder."""

from .._files import staged
from . import _records, _tables
from ._experiments import EXPERIMENTS
from ._outcome import outcomes
from ._plots import plot
from ._runs import Settings


def write_report(name: str, settings: Settings) -> str:
    """Write them from the records so far, and return the page's text."""
    experiment = EXPERIMENTS[name]
    found = outcomes(experiment, _records.read_folder(settings.folder))
    smoke = settings.schedule == 'smoke'
    title = f'{experiment.title} ({settings.schedule} schedule)'
    parts = [f'# {title}', *[f'**{_tables.SMOKE_WARNING}**'] * smoke]
    parts += [experiment.about, _tables.scores_table(experiment, found)]
    if claims := _tables.claim_rows(experiment, found):
        parts.append(_tables.table(_tables.CLAIMS_HEAD, claims))
    text = '\n\n'.join([*parts, *_tables.method(experiment, found)]) + '\n'
    with staged(settings.folder) as scratch:
        picture = ''
        if any(one.finals for one in found.values()):
            caption = title + ': no evidence about the paper' * smoke
            plot(scratch / f'{name}.png', experiment, found, caption)
            picture = f'\n![The scores]({name}.png)\n'
        (scratch / f'{name}.md').write_text(text + picture, encoding='utf-8')
    return text
