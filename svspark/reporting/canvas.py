"""What the plots share: their style, their -log10 p axis, and how they become files."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from svspark.io.storage import Location
from svspark.results.plot_files import SIGNATURE

DPI = 300
_LEFT, _BOTTOM, _RIGHT, _TOP, _GAP = 0.5, 0.42, 0.12, 0.32, 0.14  # around and between panels, in inches
_MAX_VECTOR_POINTS = 3000  # more make a PDF slow to open, so they go in as an image
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a $ in an ID is a $
    "font.size": 7,
    "axes.labelsize": 7.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # else each draw measures the axis to place titles that are not there
    "legend.fontsize": 6,
    "legend.frameon": False,
    "legend.handletextpad": 0.1,
    "legend.labelspacing": 0.3,
    "legend.columnspacing": 0.6,
    "legend.handlelength": 1.2,
    **{f"{axis}tick.major.{name}": value for axis in "xy" for name, value in (("width", 0.6), ("size", 2.5))},
}


@contextmanager
def styled() -> Iterator[None]:
    """Give the same plots whatever the caller's matplotlib settings, which stay as they were."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def stacked_axes(width: float, heights: Sequence[float]) -> list[Axes]:
    """Return panels of these heights, from the top down, that share their x axis.

    Sizes are in inches. Fixed margins spare the trial draw that a layout engine makes.
    """
    total = _TOP + sum(heights) + _GAP * (len(heights) - 1) + _BOTTOM
    figure, panels, floor = Figure((width, total), DPI), list[Axes](), total - _TOP + _GAP
    for height in heights:
        floor -= height + _GAP
        box = _LEFT / width, floor / total, 1 - (_LEFT + _RIGHT) / width, height / total
        panels.append(axes := figure.add_axes(box, sharex=panels[0] if panels else None))
        axes.xaxis.set_label_coords(0.5, -0.25 / height)
        axes.yaxis.set_label_coords(-0.34 / (width - _LEFT - _RIGHT), 0.5)
    for axes in panels[:-1]:
        axes.tick_params(labelbottom=False)
    return panels


def new_axes(width: float, height: float, x_label: str, y_label: str) -> Axes:
    [axes] = stacked_axes(width, [height - _TOP - _BOTTOM])
    axes.set(xlabel=x_label, ylabel=y_label)
    return axes


def dots(axes: Axes, x: Any, y: Any, colour: str, size: float, **style: Any) -> None:
    style = {"marker": "o", "markeredgewidth": 0, "rasterized": len(x) > _MAX_VECTOR_POINTS, **style}
    axes.plot(x, y, linestyle="", color=colour, markersize=size, clip_on=False, **style)


def legend(axes: Axes, columns: int) -> None:
    """Above the axes, where it hides no point."""
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=columns, borderpad=0, borderaxespad=0.4)


@dataclass(frozen=True)
class Heights:
    """The -log10 p axis. Where one locus would flatten the rest, it is logarithmic above 20."""

    highest: float

    @property
    def _knee(self) -> float:
        return 20 if self.highest > 50 else 50

    def __call__(self, y: Any) -> Any:
        return np.minimum(y, self._knee) + 10 * np.log(np.maximum(y, self._knee) / self._knee)

    def label(self, text: str) -> str:
        return f"{text} (log scale above 20)" if self.highest > 50 else text

    def apply(self, axes: Axes, headroom: float) -> None:
        top = self(self.highest) * headroom
        if self.highest > 50:
            factors = (1, 2, 5) if self.highest < 2000 else (1,)
            ticks = np.array([0, 10, 20, *(f * 10**power for power in range(1, 8) for f in factors)])
        else:
            ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True).tick_values(0, top))
        ticks = np.unique(ticks[self(ticks) <= top])
        axes.set_yticks(self(ticks), [f"{tick:g}" if tick < 1e4 else f"{tick / 1000:g}k" for tick in ticks])
        axes.set_ylim(0, top)


def _png(image: Image.Image) -> bytes:
    """With a palette, the file is a third of the size, and quicker to write."""
    few = image.quantize(128, Image.Quantize.FASTOCTREE)
    palette = np.reshape(few.getpalette() or (), (-1, 3))
    palette[palette.min(1) > 250] = 255  # the background was averaged with its nearest shades
    few.putpalette(palette.astype(np.uint8).tobytes())
    (metadata := PngInfo()).add_text("Software", SIGNATURE)
    few.save(file := io.BytesIO(), "png", dpi=(DPI, DPI), compress_level=4, pnginfo=metadata)
    return file.getvalue()


def _drawn(axes: Axes) -> tuple[Figure, Image.Image]:
    figure = axes.figure
    assert isinstance(figure, Figure)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return figure, Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def png(axes: Axes) -> bytes:
    return _png(_drawn(axes)[1])


def save(axes: Axes, stem: Location, small: bool) -> bytes:
    """Write STEM.png and STEM.pdf, and return a PNG for the page, at half the resolution if `small`."""
    figure, image = _drawn(axes)
    Location(f"{stem}.png").write_bytes(full := _png(image))
    metadata = {"CreationDate": None, "Creator": SIGNATURE}
    figure.savefig(pdf := io.BytesIO(), format="pdf", dpi=DPI, metadata=metadata)
    Location(f"{stem}.pdf").write_bytes(pdf.getvalue())
    return _png(image.reduce(2)) if small else full
