"""What file, folder, class and split names mean."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from gandata._images import sniff

_JUNK = frozenset(
    {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "$recycle.bin", "recycler"}
    | {"system volume information", "lost+found", "__pycache__", "@eadir", "#recycle", "#snapshot"}
    | {"@recycle", "@recently-snapshot", "@transcode", "network trash folder", "temporary items"}
)
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "tst", "t10k"), "test"),
}
# Folders that are splits only when they stand beside a train or test folder.
SIDE_SPLITS = {
    **dict.fromkeys(("unlabeled", "unlabelled", "unsupervised"), "unlabelled"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    "extra": "extra",
    "holdout": "holdout",
}
_SPLIT_ENDING = r"(?i:[-_ ]?(?:set|data|dataset|split|images|imgs|img|1|20\d\d))"
_SPLIT_FOLDER = re.compile(rf"(?i:({'|'.join(SPLIT_WORDS)}))(?:{_SPLIT_ENDING}|[-_]?([A-Da-d]))?")
# For a pattern's {split}. The longest spelling comes first, so that `training` is not `train`.
ANY_SPLIT = (
    rf"(?i:{'|'.join(sorted(SPLIT_WORDS, key=len, reverse=True))})"
    rf"(?:{_SPLIT_ENDING}|[-_]?[A-Da-d])??"
    rf"|(?i:{'|'.join(SIDE_SPLITS)})"
)
SPLIT_WORD = re.compile(rf"(?i)(?<![a-z])(?:{'|'.join(SPLIT_WORDS)})(?![a-z])")
# A capital may start a word, as in SegmentationClass and gtFine.
MASK_WORD = re.compile(
    r"(?<![A-Za-z])(?i:masks?|seg(?:s|maps?|mentations?)?|labels?|annotations?|anns?|trimaps?|gt"
    r"|ground[-_ ]?truth)(?![a-z])"
)
ARCHIVE_ENDING = r"(?i:\.(?:zip|tgz|tbz2?|txz|tar(?:\.(?:gz|bz2|xz))?))"
_ARCHIVE = re.compile(ARCHIVE_ENDING + "$")
_NUMBER = re.compile(r"-?[0-9]{1,100}(\.[0-9]+)?")


def clean(name: str | bytes) -> str:
    """NFC, with bytes that aren't UTF-8 spelled as \\xNN."""
    if isinstance(name, str):
        if name.isascii():
            return name
        try:
            name = name.encode(errors="surrogateescape")
        except UnicodeEncodeError:  # half a surrogate pair, from JSON
            name = str(name).encode(errors="backslashreplace")
    return unicodedata.normalize("NFC", name.decode(errors="backslashreplace"))


def plain_path(path: str) -> str:
    """With forward slashes, and without the parts that name no folder."""
    parts = path.replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".", ".."))


def is_junk(part: str) -> bool:
    """Whether a file or folder is something that a system or a tool left behind."""
    return (
        part.startswith((".", "~$"))
        or part.endswith(("Zone.Identifier", "_$folder$"))
        or part.lower() in _JUNK
    )


def is_in_junk(path: str) -> bool:
    return any(map(is_junk, path.split("/")))


def base_name(name: str) -> str:
    return name.rpartition("/")[2]


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def extension(name: str) -> str:
    _, dot, ending = base_name(name).rpartition(".")
    return ending.lower() if dot else ""


def is_image(name: str) -> bool:
    _, dot, ending = name.rpartition(".")  # as `extension`, which every file would take longer for
    return bool(dot) and ending.lower() in sniff.EXTENSIONS


def is_archive(name: str) -> bool:
    return not is_image(name) and _ARCHIVE.search(name) is not None


def stem(name: str) -> str:
    return name.rpartition(".")[0] if extension(name) else name


def sample_key(name: str) -> str:
    """WebDataset's key, which ends at the first dot: `0.rgb.png` is a part of `0`.

    In `cat.1.jpg`, the number belongs to the name.
    """
    return re.sub(r"(?<=[^/])(\.[A-Za-z_][\w-]*)+$", "", name)


def words(name: str) -> list[str]:
    """`trainLabels_2.csv` gives train, labels, 2, csv."""
    return [word.lower() for word in re.findall(r"t10k|[A-Z]?[a-z]+|[A-Z]+|[0-9]+", name)]


def mask_words(path: str) -> frozenset[str]:
    """The words in a path that masks are usually named by."""
    return frozenset(word.lower() for word in MASK_WORD.findall(path))


def split_mentioned(name: str) -> str | None:
    """The last split that a file's path names."""
    known = SPLIT_WORDS | SIDE_SPLITS
    return next((known[word] for word in words(name)[::-1] if word in known), None)


@lru_cache(maxsize=1024)
def split_of_folder(folder: str) -> str | None:
    """`Training_set` is train, `val` is validation, and CycleGAN's `trainA` is itself."""
    match = _SPLIT_FOLDER.fullmatch(folder)
    if not match or folder.lower() == "vala":  # Vala is a name, not CycleGAN's valA
        return None
    return SPLIT_WORDS[match[1].lower()] + (match[2] or "").upper()


def is_held_out(folder: str) -> bool:
    """Whether it names a split that must not be trained on. `valid` may be a class's name."""
    split = split_of_folder(folder) or "train"
    return not split.startswith("train") and folder.lower() not in ("valid", "dev")


def split_of_value(name: str) -> str | None:
    """For a name that is known to stand for a split."""
    return split_of_folder(name) or SIDE_SPLITS.get(name.lower())


def class_order(names: Iterable[str]) -> tuple[str, ...]:
    """By value if all are numbers; otherwise by code point, with runs of digits by value."""
    unique = set(names)
    if all(_NUMBER.fullmatch(name) for name in unique):
        return tuple(sorted(unique, key=lambda name: (float(name), name)))

    def natural(name: str) -> tuple[str, str]:
        return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name

    return tuple(sorted(unique, key=natural))
