import io
import warnings

from matplotlib.figure import Figure

_DOTS_PER_INCH = 130
_MOST_PIXELS = 5000


class Picture(Figure):
    """A Figure that shows in a notebook even when pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        resolution = min(_DOTS_PER_INCH, _MOST_PIXELS / max(self.get_size_inches()))
        image = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # it warns for every letter
            self.savefig(image, format="png", dpi=resolution)
        return image.getvalue()
