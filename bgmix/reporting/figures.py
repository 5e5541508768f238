"""Rendering Matplotlib figures to image files, without pyplot's global state."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

_BASE_STYLE = {
    "text.parse_math": False,  # dollar signs in a file or column name are literal
    "legend.frameon": False,
}


@contextmanager
def use_figure_style(style: Mapping[str, Any]) -> Iterator[None]:
    """Apply the shared style and `style`. Create and encode the figure inside the block."""
    parameters: dict[Any, Any] = {**_BASE_STYLE, **style}
    with matplotlib.rc_context(parameters), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # names can be in any script
        yield


def encode_figure(figure: Figure, image_format: str) -> bytes:
    """Return the figure as a "png", "svg" or "pdf" file."""
    file = io.BytesIO()
    figure.savefig(file, format=image_format)
    return file.getvalue()


def remove_control_characters(text: str) -> str:
    """Control characters in a label would make an SVG file invalid."""
    return "".join(filter(str.isprintable, text))
