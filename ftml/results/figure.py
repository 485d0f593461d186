"""A chart as a Vega-Lite spec, and the files that it can be saved as."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

from ftml.errors import InputError

Format = Literal["png", "svg", "pdf"]

PIXELS_PER_INCH = 300


class NothingToDraw(InputError):
    def __init__(self, what: str = "nothing") -> None:
        super().__init__("", f"the experiment has {what} to draw")


def format_of(path: Path) -> Format:
    formats: tuple[Format, ...] = get_args(Format)
    for format in formats:
        if path.suffix.lower() == f".{format}":
            return format
    raise InputError(str(path), "a figure's name must end in .png, .svg or .pdf")


@dataclass(frozen=True)
class Figure:
    """A chart, which shows itself in a notebook and can be saved as PNG, SVG or PDF.

    Example:
        >>> import ftml
        >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
        >>> report = ftml.run({"kind": "regret", "data": data, "methods": ["fal"], "seeds": 3})
        >>> figure = report.plot()
        >>> figure.spec["title"] = "Twelve tasks"
        >>> b"Twelve tasks" in figure.render("svg")
        True
    """

    spec: dict[str, Any] = field(repr=False)
    """With its data inside. Change it freely, or hand it to `altair.Chart.from_dict`."""

    def render(self, format: Format) -> bytes:
        """Give the bytes of a file in this format: `"png"`, `"svg"` or `"pdf"`."""
        import vl_convert

        if format == "png":
            return vl_convert.vegalite_to_png(self.spec, ppi=PIXELS_PER_INCH, allowed_base_urls=[])
        if format == "pdf":
            return vl_convert.vegalite_to_pdf(self.spec, allowed_base_urls=[])
        return vl_convert.vegalite_to_svg(self.spec, allowed_base_urls=[]).encode()

    def save(self, path: str | PathLike[str]) -> None:
        """Write PNG, SVG or PDF to `path`, as its suffix says."""
        Path(path).write_bytes(self.render(format_of(Path(path))))

    def _repr_svg_(self) -> str:
        return self.render("svg").decode()
