"""Where Beam runs: in a process of its own, unless the caller's has it already.

A child imports Beam while the launcher plans, and leaves the caller's logging and signals alone.
It is also not under IPython, where Beam needs an old pandas and adds scripts to the notebook.
"""

import importlib
import operator
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gandata._base.pool import process_pool
from gandata._base.threads import result_of

# Beam imports whichever of these are installed, which doubles the time that it takes to start.
_BEAMS_EXTRAS = ("apitools", "boto3", "google.auth", "google.cloud.storage", "pandas", "IPython")
_OF_DASK = re.compile(r"--runner=.*DaskRunner$|--dask_")


@contextmanager
def beam_process(beam_options: Any) -> Iterator[Callable[..., Any]]:
    """Yield `call(function, *arguments)`."""
    ipython = sys.modules.get("IPython")
    # A caller that has imported Beam may have given it file systems or runners of its own.
    if "apache_beam" in sys.modules and not (ipython and ipython.get_ipython()):
        yield operator.call
        return
    with process_pool(1) as child:
        child.submit(_warm_up, () if _may_need_extras(beam_options) else _BEAMS_EXTRAS)
        yield lambda *call: result_of(child.submit(*call))


def _may_need_extras(beam_options: Any) -> bool:
    """A local job doesn't, and nor does one that has only Dask's flags."""
    flags = beam_options if isinstance(beam_options, (list, tuple)) else [beam_options]
    return bool(beam_options) and not all(_OF_DASK.match(str(flag)) for flag in flags)


def _warm_up(hidden: tuple[str, ...]) -> None:
    """The modules are hidden only while Beam loads, since the stores' clients need some of them."""
    absent: dict[str, Any] = dict.fromkeys(set(hidden) - sys.modules.keys())
    sys.modules.update(absent)  # None there makes an import fail
    importlib.import_module("gandata._beam.transforms")
    importlib.import_module("apache_beam.runners.portability.fn_api_runner")
    for name in absent.keys() - {"IPython"}:  # Beam asks for it again with every transform
        del sys.modules[name]
