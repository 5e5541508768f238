"""Rendering self-contained HTML pages."""

from base64 import b64encode
from typing import Any

import jinja2

from bgmix import __version__


def render_page(package: str, template_name: str, **values: Any) -> bytes:
    """Render a template from `package`'s templates directory, with all values escaped. It can extend "base.html"."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("bgmix.reporting")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["data_url"] = _encode_data_url
    page = environment.get_template(template_name).render(version=__version__, **values)
    return page.encode(errors="replace")  # a file name need not be valid Unicode


def _encode_data_url(image: bytes, subtype: str) -> str:
    return f"data:image/{subtype};base64,{b64encode(image).decode()}"
