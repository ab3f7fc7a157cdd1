"""One self-contained HTML page of plots and tables, with each plot also as PNG and PDF files."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from robfed_common.files.storage import replacing, write_text

BLUE, ORANGE, RED, GREEN, GREY, BLACK = (
    "#2563c9",
    "#e08a16",
    "#b5234a",
    "#1f9a6b",
    "#9aa3b0",
    "#1a2230",
)


@dataclass(frozen=True)
class Section:
    """One section of a page, with a plot and a table.

    `name` is the file name of the plot. The first row of `table` is its heading.
    """

    name: str
    title: str
    text: str
    plot: Figure | None
    table: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Page:
    """A page of results, made of sections."""

    title: str
    paragraphs: Sequence[str]
    sections: Sequence[Section]
    command: str = "reproduce"

    def write(self, out: Path) -> Path:
        """Writes `index.html` and each plot's files, and returns the page's path."""
        images = {}
        for section in self.sections:
            if section.plot is not None:
                png = io.BytesIO()
                section.plot.savefig(png, format="png", dpi=90)
                with replacing(out / f"{section.name}.png") as file:
                    file.write(png.getvalue())
                # Publishers refuse the Type 3 fonts that matplotlib embeds by default.
                with (
                    rc_context({"pdf.fonttype": 42}),
                    replacing(out / f"{section.name}.pdf") as file,
                ):
                    section.plot.savefig(file, format="pdf")
                images[section.name] = base64.b64encode(png.getvalue()).decode()
        environment = Environment(
            loader=PackageLoader("robfed", "."), autoescape=True, undefined=StrictUndefined
        )
        template = environment.get_template("research/page.html")
        write_text(out / "index.html", template.render(page=self, images=images))
        return out / "index.html"


def plain(text: str) -> str:
    """Escapes text for a matplotlib label.

    Matplotlib reads $…$ as a formula, and leaves a label that starts with _ out of a legend.
    """
    return " " * text.startswith("_") + text.replace("$", r"\$")


def panels(rows: int, columns: int, *, share_y: bool = False) -> tuple[Figure, list[Axes]]:
    """Returns a figure and its panels, row by row."""
    figure = Figure((min(4.2 * columns, 11.5), 2.7 * rows + 0.6), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, sharey="row" if share_y else False)
    for panel in grid.flat:
        panel.grid(color="#e4e7ec")
        panel.set_axisbelow(True)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, list(grid.flat)


def add_legend(figure: Figure, columns: int = 6) -> None:
    """Adds one legend under all the panels, in which each label appears once."""
    entries = {
        label: handle
        for panel in figure.axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        list(entries.values()), entries, loc="outside lower center", ncols=columns, frameon=False
    )
