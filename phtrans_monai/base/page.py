"""Web pages in one style. They open offline and run no script."""

import io
from base64 import b64encode
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .files import write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_page(path: Path, template: Path, /, **values: Any) -> None:
    """Fill in a Jinja template, which may extend "page.html.j2" or use its own neighbours. All text is escaped."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    loader = FileSystemLoader([template.parent, Path(__file__).parent])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    write_text(path, environment.get_template(template.name).render(values))


def data_url(figure: "Figure", **options: Any) -> str:
    """A figure as a PNG that a page can hold within itself. `options` are those of matplotlib's `savefig`."""
    file = io.BytesIO()
    figure.savefig(file, format="png", **options)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"
