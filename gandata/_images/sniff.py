"""Telling images from other files by their first bytes."""

import re

HEAD = 32

# A file with one of these names is meant to be an image: if it is not, that is an error.
EXTENSIONS = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "webp", "avif", "gif", "bmp", "dib"}
    | {"tif", "tiff", "heic", "heif", "jp2", "j2k", "ppm", "pgm", "pbm", "pnm", "tga", "qoi", "pcx"}
)
# Camera raw files begin like a TIFF, of which Pillow would decode only the thumbnail.
CAMERA_RAW = frozenset({"arw", "cr2", "dng", "nef", "nrw", "orf", "pef", "rw2", "sr2", "srw"})
UNSUPPORTED = (
    CAMERA_RAW
    | {"3fr", "cr3", "crw", "iiq", "raf", "x3f", "jxl", "jxr", "exr", "hdr", "dds", "sgi"}
    | {"dcm", "dicom", "nii", "fits", "svs", "ndpi", "czi", "nd2"}
)
# A few of these beside photos are a project's logo or icon, and not part of its data.
ARTWORK = frozenset({"ico", "svg", "psd"})

_HEIC = rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1)"
_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|qoif"
    rb"|BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0|\0\0\0\x0cjP  |\xff\x4f\xff\x51"
    rb"|P[456]\s+(?:#|\d+\s+\d+\s)|....ftypavi[fs]|" + _HEIC,
    re.DOTALL,
)
_LOOKALIKES = {
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html|head|body)": "HTML",
    rb"\s*<(?:\?xml|svg)": "XML or SVG",
    rb'\s*\{\s*"': "JSON",
    rb"version https://git-lfs": "a Git LFS pointer: run git lfs pull",
    rb"%PDF": "a PDF",
    rb"PK\x03\x04": "a zip archive",
}


def is_image(head: bytes) -> bool:
    return _SIGNATURES.match(head) is not None


def is_heic(head: bytes) -> bool:
    return re.match(_HEIC, head, re.DOTALL) is not None and b"avif" not in head[:HEAD]


def unsupported(head: bytes) -> str | None:
    """The kind of an image that gandata knows and can't decode."""
    kinds = {
        rb"\xff\x0a|\0\0\0\x0cJXL ": "JPEG XL",
        rb".{128}DICM": "DICOM",
        rb"v/1\x01": "OpenEXR",
    }
    return next((kind for start, kind in kinds.items() if re.match(start, head, re.DOTALL)), None)


def lookalike(head: bytes) -> str:
    """A hint such as " (it looks like HTML)", for a file that is not what its name says."""
    for pattern, name in _LOOKALIKES.items():
        if re.match(pattern, head[:64]):
            return f" (it looks like {name})"
    return ""
