"""A file that skips rendering is stored exactly as rendering would have stored it."""

import numpy as np
import pytest

from gandata._images.bare import as_it_is
from gandata._images.decode import strict_pillow
from gandata._images.errors import BadImage
from gandata._images.render import Rendering, finish, open_picture
from tests.support import awkward
from tests.support.helpers import encoded, photo

PIXELS = photo(27, 18)
BARE = [
    encoded(PIXELS, "JPEG"),
    encoded(PIXELS, "JPEG", optimize=True, subsampling=0, restart_marker_blocks=2),
    encoded(PIXELS[..., 0], "JPEG"),
    encoded(PIXELS),
    encoded(PIXELS[..., 0]),
]
OTHERS = [
    encoded(PIXELS, "JPEG", exif=awkward.exif(6)),
    encoded(PIXELS, "JPEG", icc_profile=awkward.p3_profile()),
    encoded(PIXELS, "JPEG", comment=b"at home"),
    BARE[0] + b"a trailer",
    BARE[3] + b"a trailer",
    encoded(PIXELS, transparency=(0, 0, 0)),
    encoded(np.dstack([PIXELS, PIXELS[..., 0]])),
    encoded(PIXELS[..., 0].astype(np.uint16)),
]


def rendered(file, rendering):
    with strict_pillow():
        try:
            return finish(open_picture(file, rendering), file, rendering)
        except BadImage as reason:
            return reason


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("min_size", [None, 20])
def test_only_bare_files_that_fit_are_taken(channels, min_size):
    rendering = Rendering(None, "crop", channels, "auto", min_size=min_size)
    kept = {file: found for file in BARE + OTHERS if (found := as_it_is(file, rendering))}
    assert list(kept) == ([] if min_size else {1: BARE[2::2], 3: BARE, 4: []}[channels])
    assert kept == {file: rendered(file, rendering) for file in kept}


@pytest.mark.parametrize("file", BARE, ids=range(len(BARE)))
def test_no_damage_passes_that_rendering_would_notice(file):
    rng, rendering, refused = np.random.default_rng(0), Rendering(None, "crop", 3, "auto"), 0
    for _ in range(400):
        damaged, start = bytearray(file), rng.integers(len(file))
        damaged[start : start + rng.choice([1, 1, 1, 9, len(file)])] = rng.bytes(
            rng.choice([0, 1, 1])
        )
        kept = as_it_is(bytes(damaged), rendering)
        assert kept in (None, rendered(bytes(damaged), rendering))
        refused += not kept
    assert refused > 100
