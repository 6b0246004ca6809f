"""The look of every figure, and its files. Nothing here touches pyplot, and the caller's settings are put back."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path as Outline
from numpy.typing import ArrayLike

from sidelink_server.record import files

INK, MUTED, FAINT, RULE = "#1c2430", "#5b6675", "#e3e7ec", "#b9c1cb"
BLUE, ORANGE, GREEN, PURPLE, RED, GREY = "#2f6db5", "#ee9b2e", "#1f9e78", "#9467bd", "#d1495b", "#6b7480"
SKY, BROWN, PINK, OLIVE = "#7cc3ea", "#8c5a44", "#e58ac2", "#b5b335"
SERIES = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, BROWN, PINK, OLIVE, GREY)
WIDTH_IN = 10.0
COLUMN_IN = 3.4  # one of the two columns of a paper
MODELLED_TIME = "Modelled time (s)"

_PNG_DPI, _PRINT_DPI = 160, 300
_MOST_VECTOR_BARS = 1500  # of one colour in one panel; more become an image, which bounds the file's size
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # users' text may hold a $
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10,
    "svg.fonttype": "none",
    "svg.hashsalt": "sidelink",
    "pdf.fonttype": 42,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": RULE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.titlepad": 8,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "grid.color": FAINT,
    "legend.frameon": False,
    "lines.linewidth": 2,
}
_SMALL: dict[str, Any] = {"font.size": 8, "legend.fontsize": 7, "axes.labelcolor": INK, "lines.linewidth": 1.1}


@dataclass(frozen=True)
class Chart:
    name: str  # of its files
    title: str
    caption: str
    draw: Callable[[Figure], object]
    height_in: float
    width_in: float = WIDTH_IN

    @classmethod
    def for_paper(cls, name: str, draw: Callable[[Figure], object]) -> Self:
        """One panel that is only saved, never put in a report."""
        return cls(name, "", "", draw, height_in=4.2, width_in=6.4)

    def svg(self, copies: Path | None = None) -> bytes:
        """With a folder for `copies`, the same drawing is also saved there."""
        with self._figure() as figure:
            figure.savefig(file := io.BytesIO(), format="svg", dpi=_PNG_DPI, metadata={"Date": None})
            if copies:
                self._write(figure, copies)
        return file.getvalue()

    def save(self, folder: Path) -> None:
        """As <name>.png and <name>.pdf."""
        with self._figure() as figure:
            self._write(figure, folder)

    def _write(self, figure: Figure, folder: Path) -> None:
        dpi = _PRINT_DPI if self.width_in <= COLUMN_IN else _PNG_DPI
        for kind in ("png", "pdf"):
            files.write(folder / f"{self.name}.{kind}", partial(figure.savefig, format=kind, dpi=dpi))

    @contextlib.contextmanager
    def _figure(self) -> Iterator[Figure]:
        styles: list[Any] = ["default", _STYLE, *([_SMALL] if self.width_in <= COLUMN_IN else [])]
        with matplotlib.style.context(styles), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser draws the text in its own fonts
            self.draw(figure := Figure(figsize=(self.width_in, self.height_in)))
            yield figure


def panels(
    figure: Figure,
    rows: int = 1,
    columns: int = 1,
    *,
    left_in: float = 0.75,
    right_in: float = 0.2,
    top_in: float = 0.35,
    bottom_in: float = 0.55,
    gap_in: float = 0.85,
) -> list[Axes]:
    """A grid of axes with fixed margins, which draws twice as fast as one that matplotlib lays out."""
    width_in, height_in = figure.get_size_inches()
    each_width = (width_in - left_in - right_in - gap_in * (columns - 1)) / columns
    each_height = (height_in - top_in - bottom_in - gap_in * (rows - 1)) / rows
    grid = figure.add_gridspec(
        rows,
        columns,
        left=left_in / width_in,
        right=1 - right_in / width_in,
        top=1 - top_in / height_in,
        bottom=bottom_in / height_in,
        wspace=gap_in / each_width,
        hspace=gap_in / each_height,
    )
    return [figure.add_subplot(grid[place]) for place in range(rows * columns)]


def names_width_in(names: Sequence[str]) -> float:
    """The margin that these tick labels need."""
    return 0.3 + 0.075 * max(map(len, names), default=0)


def bars(axes: Axes, left: ArrayLike, width: ArrayLike, top: ArrayLike, height: ArrayLike, colour: Any) -> None:
    """Any number of rectangles as one shape. The caller sets the axes' limits."""
    x, dx, y, dy = (each.ravel() for each in np.broadcast_arrays(left, width, top, height))
    corners = np.array([[x, y], [x + dx, y], [x + dx, y + dy], [x, y + dy]]).transpose(2, 0, 1)[(dx > 0) & (dy > 0)]
    if len(corners):
        outline = Outline.make_compound_path_from_polys(corners)
        many = len(corners) > _MOST_VECTOR_BARS
        axes.add_artist(PathPatch(outline, facecolor=colour, linewidth=0, snap=False, rasterized=many))


def key(figure: Figure, colours: dict[str, Any], columns: int | None = None) -> None:
    """A legend of colours along the foot of the figure."""
    patches = [Patch(facecolor=colour) for colour in colours.values()]
    look = {"handlelength": 1.0, "handletextpad": 0.5, "columnspacing": 1.4}
    figure.legend(patches, list(colours), loc="lower center", ncols=columns or max(1, len(colours)), **look)
