"""The sets that can be given by name. Each is downloaded once, and checked by sha256."""

import os
import sys

from gandata._base.console import say
from gandata._base.errors import DatasetError

_KERAS = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
_CVDF = "https://storage.googleapis.com/cvdf-datasets/mnist/"
_IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
_MNIST = (
    "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
)
_FASHION_MNIST = (
    "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
)
_CIFAR_10 = "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"
_CIFAR_100 = "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7"

SETS: dict[str, tuple[str, dict[str, str]]] = {
    "mnist": (_CVDF, dict(zip(_IDX_FILES, _MNIST, strict=True))),
    "fashion-mnist": (_KERAS, dict(zip(_IDX_FILES, _FASHION_MNIST, strict=True))),
    "cifar10": (_KERAS, {"cifar-10-python.tar.gz": _CIFAR_10}),
    "cifar100": (_KERAS, {"cifar-100-python.tar.gz": _CIFAR_100}),
}


def fetch(name: str) -> str:
    """The cached archive or folder of a named set."""
    import pooch

    base, checksums = SETS[name]
    if mirror := os.environ.get("GANDATA_MIRROR"):
        base = f"{mirror.rstrip('/')}/{name}/"
    cache = os.environ.get("GANDATA_CACHE") or pooch.os_cache("gandata")
    folder = os.path.join(os.path.expanduser(cache), name)
    pooch.get_logger().setLevel("WARNING")
    http = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=30)

    def download(url: str, target: str, registry: object) -> None:
        say(f"Downloading {url}")
        http(url, target, registry)

    for file, checksum in checksums.items():
        try:
            pooch.retrieve(base + file, f"sha256:{checksum}", file, folder, downloader=download)
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.filename:
                raise  # the cache's disk, not the network
            missing = [f for f in checksums if f == file or not os.path.exists(f"{folder}/{f}")]
            raise DatasetError(
                f"Could not download {base}{file}: {_cause(error)}.\n"
                f"Try again, set GANDATA_MIRROR, or fetch these by hand into {folder}:\n"
                + "\n".join(f"  {base}{f}" for f in missing)
            ) from None
    return folder if len(checksums) > 1 else os.path.join(folder, *checksums)


def _cause(error: Exception) -> str:
    if "hash of downloaded file" in str(error):
        return "what arrived has the wrong sha256"
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    if "IncompleteRead" in str(error):
        return "the transfer was cut off"
    return f"there is no connection ({type(error).__name__})"
