"""Self-contained HTML pages, in which users' text stays text."""

from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image


def write_page(path: Path, template: Path, **values: Any) -> None:
    """Fill a template, which extends ``base.html``."""
    jinja = Environment(
        loader=FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters.update(data_url=_data_url)
    page = jinja.get_template(template.name).render(**values)
    # A file name may hold bytes that are not UTF-8.
    path.write_text(page, 'utf-8', errors='replace')


def _data_url(picture: Image.Image) -> str:
    file = BytesIO()
    picture.save(file, 'webp', quality=80, method=2)
    return f'data:image/webp;base64,{b64encode(file.getvalue()).decode()}'
