"""A picture's small sketch, and whether two sketches show the same picture.

Two pictures may differ by more than JPEG's noise only for a cause that can be seen in them: one
was made from far fewer pixels than the other, or a known colour profile turns one into the other.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gandata._tools import lost_profiles

Floats = NDArray[np.float32]

SIDE = 32
SKETCH = np.dtype(
    [
        ("grey", "u1", (SIDE, SIDE)),
        ("colors", "u1", (SIDE // 2, SIDE // 2, 3)),
        ("resolution", "u1"),  # how many pixels across the picture had before any enlarging
        ("is_photo", "?"),
    ]
)

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CELL_MEANS = {
    n: (np.eye(4).repeat(n // 4, 1) * 4 / n).astype(np.float32) for n in (SIDE, SIDE // 2)
}
_PLACES = np.arange(SIDE, dtype=np.float32)
_RAMP = np.linspace(-1, 1, SIDE, dtype=np.float32)
# A crop falls on whole pixels, so a shrunk copy's crop lies a little beside the original's.
_MOST_SHIFT = 0.6  # in a sketch's pixels
# Once aligned, two sketches may differ by this much, as a root mean square in levels of 255: a
# share of their detail, and a little more for rounding.
_SHARE_OF_DETAIL, _ROUNDING, MOST_DIFFERENCE = 0.12, 0.5, 5.0
_MOST_IN_COLOR = 8.0  # in any channel of any of 4x4 cells

_LEAST_SHRINKING = 1.3
# The shift and the noise of a shrunk copy grow with the width of its pixels, measured in the
# sketch's. These are for a width of 1.
_BLUR, _SHIFT, _NOISE, _NOISE_IN_COLOR = 1.1, 0.8, 2.0, 4.0
_WIDEST_PIXEL = 2.0
# Noise is spread out, while another digit or object makes a peak, this many times as high.
_MOST_PEAK = 4.5

# A profile is applied to the sketch's averages and not to each pixel, which is wrong by a share of
# the change that it makes.
_SHARE_OF_CHANGE, _SHARE_OF_COLOR_CHANGE = 0.15, 0.2
# The right profile doesn't take the typical cell further from its counterpart, but for noise.
_MOST_WORSENING = 1.0
# In a drawing, a few grey levels cover all but the edges.
_FLAT_LEVELS, _LEAST_SHADED = 8, 0.2
_COLORFUL, _LEAST_COLORFUL = 32, 0.04  # the levels between a pixel's channels; a share of pixels


def sketch(image: Image.Image) -> bytes:
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
    resolution, is_photo = min(image.size), False
    if resolution > SIDE:
        rows = image.resize((image.width, SIDE), Image.Resampling.NEAREST).convert("RGB")
        grey = np.asarray(rows.convert("L"))
        resolution, is_photo = _resolution(grey), _is_photo(grey, np.asarray(rows))
    colors = small.reduce(2).convert("RGB")
    return small.convert("L").tobytes() + colors.tobytes() + bytes([resolution, is_photo])


def _resolution(rows: NDArray[np.uint8]) -> int:
    """About how many pixels would hold the rows' detail. Enlarging adds no faster waves."""
    width = rows.shape[1]
    waves = np.fft.rfft(np.subtract(rows[:, 1:], rows[:, :-1], dtype=np.float32), width)[:, 1:]
    power = (np.abs(waves) ** 2).sum(axis=0) / rows.size
    # Rounding to whole levels does add fast waves, of about this power.
    power -= 0.5 * np.sin(np.pi / width * np.arange(1, len(power) + 1)) ** 2
    below = power.cumsum()
    return min(2 * (1 + int((below >= 0.95 * below[-1]).argmax())), 255)


def _is_photo(grey: NDArray[np.uint8], colors: NDArray[np.uint8]) -> bool:
    """Whether it is shaded and not flat, both as a whole and where it is colourful."""
    channels = colors.transpose(2, 0, 1).copy()  # which makes the next line many times faster
    colorful = grey[channels.max(axis=0) - channels.min(axis=0) > _COLORFUL]
    is_grey = len(colorful) < _LEAST_COLORFUL * grey.size
    return _is_shaded(grey.ravel()) and (is_grey or _is_shaded(colorful))


def _is_shaded(levels: NDArray[np.uint8]) -> bool:
    return bool(np.sort(np.bincount(levels))[:-_FLAT_LEVELS].sum() >= _LEAST_SHADED * len(levels))


def mirrored(sketched: bytes) -> bytes:
    """The sketch of the mirror image of each of an example's pictures."""
    each = np.frombuffer(sketched, SKETCH).copy()
    for part in ("grey", "colors"):
        each[part] = each[part][:, :, ::-1]
    return each.tobytes()


def causes(a: Any, b: Any) -> tuple[Any, Any]:
    """Whether one may be a shrunk copy, and whether one may have lost its profile.

    `a` and `b` have a `resolution` and `is_photo`, and may be arrays. Tiny pictures get neither
    excuse, since different ones are too often alike. Nor is a drawing excused its colours: it has
    so few that a profile could turn them into another drawing's by chance.
    """
    low, high = (pick(a["resolution"], b["resolution"]) for pick in (np.minimum, np.maximum))
    is_large = high > SIDE
    return is_large & (high >= _LEAST_SHRINKING * low), is_large & a["is_photo"] & b["is_photo"]


def are_alike(a: bytes, b: bytes) -> bool:
    """Whether two examples' sketches show the same, in every one of their pictures."""
    pairs = zip(np.frombuffer(a, SKETCH), np.frombuffer(b, SKETCH), strict=True)
    return all(any(gap <= 1 for gap in _gaps(*pair)) for pair in pairs)


class _Look(NamedTuple):
    grey: Floats
    tint: Floats  # how far red, green and blue lie from the grey, in 4x4 cells


class _Doubt(NamedTuple):
    """How many levels a guessed look may be wrong by, which is added to each limit."""

    grey: float = 0
    peak: float = 0
    color: float = 0


_NO_DOUBT = _Doubt()


def _gaps(a: np.void, b: np.void) -> Iterator[float]:
    """How far apart they are under each cause that is possible, where 1 is the most for a copy."""
    looks = [_Look(one["grey"].astype(np.float32), _cells(_tint(one))) for one in (a, b)]
    yield _gap(looks[0], looks[1])
    is_shrunk, may_lack_profile = causes(a, b)
    pixel = 0.0
    if is_shrunk:
        pixel = min(SIDE / int(min(a["resolution"], b["resolution"])), _WIDEST_PIXEL)
        yield _gap(looks[0], looks[1], pixel)
    if may_lack_profile:
        for guess, other, doubt in _with_profiles(a, b):
            yield _gap(guess, looks[other], pixel, doubt)


def _with_profiles(a: np.void, b: np.void) -> Iterator[tuple[_Look, int, _Doubt]]:
    """For the likeliest profiles: the copy's look with it, the original's place, and the doubt."""
    planes = np.stack([_tint(one).repeat(2, 1).repeat(2, 2) + one["grey"] for one in (a, b)])
    guesses = lost_profiles.restored(planes)
    cells, stored = _cells(guesses), _cells(planes)
    errors = cells - stored[::-1]
    for best in np.argsort((errors**2).sum(axis=(2, 3, 4)), axis=None)[:2].tolist():
        profile, copy = divmod(best, 2)
        worsening = _widest(errors[profile, copy]) - _widest(stored[0] - stored[1])
        if np.median(worsening) <= _MOST_WORSENING:
            grey, colors = _grey(guesses[profile, copy]), cells[profile, copy]
            change = grey - _grey(planes[copy])
            doubt = _Doubt(
                _SHARE_OF_CHANGE * _root_mean_square(change),
                float(np.abs(change).max()),
                _SHARE_OF_COLOR_CHANGE * float(np.abs(colors - stored[copy]).max()),
            )
            yield _Look(grey, colors - _cells(grey)), 1 - copy, doubt


def _gap(a: _Look, b: _Look, pixel: float = 0, doubt: _Doubt = _NO_DOUBT) -> float:
    """`pixel` is the width of a shrunk copy's pixels. `doubt` is how wrong `a` itself may be."""
    grey = np.stack([a.grey, b.grey])
    detail = np.sqrt(sum((np.diff(grey, axis=axis) ** 2).mean(axis=(1, 2)) for axis in (1, 2)) / 2)
    allowed = min(_ROUNDING + _SHARE_OF_DETAIL * float(detail.min()), MOST_DIFFERENCE)
    allowed += _NOISE * pixel + doubt.grey
    if pixel:
        weights = np.exp(-0.5 * ((_PLACES[:, None] - _PLACES) / (_BLUR * pixel)) ** 2)
        weights /= weights.sum(axis=1, keepdims=True)
        grey = weights @ grey @ weights.T
    difference = _aligned_difference(grey, max(_MOST_SHIFT, _SHIFT * pixel))
    colors = _cells(difference) + a.tint - b.tint
    return max(
        _root_mean_square(difference) / allowed,
        float(np.abs(difference).max()) / (_MOST_PEAK * allowed + doubt.peak) if pixel else 0,
        float(np.abs(colors).max()) / (_MOST_IN_COLOR + _NOISE_IN_COLOR * pixel + doubt.color),
    )


def _aligned_difference(both: Floats, most_shift: float) -> Floats:
    """Their difference, less what a small shift or a small change of scale would explain."""
    difference: Floats = both[0] - both[1]
    down, across = np.gradient((both[0] + both[1]) / 2)
    for slope in 2 * (down, across, down * _RAMP[:, None], across * _RAMP):
        shift = np.vdot(difference, slope) / (np.vdot(slope, slope) + 1)
        difference -= min(max(shift, -most_shift / 2), most_shift / 2) * slope
    return difference


def _tint(sketched: np.void) -> Floats:
    colors: Floats = sketched["colors"].transpose(2, 0, 1).astype(np.float32)
    return colors - _grey(colors)


def _grey(colors: Floats) -> Floats:
    return (_LUMA @ colors.reshape(3, -1)).reshape(colors.shape[1:])


def _cells(planes: Floats) -> Floats:
    """The means of 4x4 cells, over the last two axes."""
    means = _CELL_MEANS[planes.shape[-1]]
    return means @ planes @ means.T


def _widest(differences: Floats) -> Floats:
    """The largest in any channel."""
    widest: Floats = np.abs(differences).max(axis=0)
    return widest


def _root_mean_square(values: Floats) -> float:
    return float(np.sqrt(np.vdot(values, values) / values.size))
