"""gandata.convert under IPython, and in a real Jupyter kernel."""

import pytest
from jupyter_client.manager import KernelManager

import gandata
from tests.support import servers
from tests.support.helpers import contents, convert, python

WITHOUT_PANDAS = "import sys; sys.modules['pandas'] = None"


@pytest.mark.parametrize("before", [WITHOUT_PANDAS, "import pandas, apache_beam"])
def test_ipython(pets, out, tmp_path, before):
    code = f"{before}; import gandata; print(gandata.convert({str(pets)!r}, {str(out)!r}).splits)"
    result = python("-m", "IPython", "-c", code, env={"IPYTHONDIR": str(tmp_path / "profile")})
    assert result.stdout.endswith("{'train': 12}\n") and "Writing 12 images" in result.stderr


def test_a_kernel_shows_progress_and_gets_nothing_else(pets, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "profile"))
    kernel = KernelManager(ip="127.0.0.1")
    kernel.start_kernel(cwd=str(tmp_path))
    try:
        (client := kernel.client()).start_channels()
        client.wait_for_ready(120)

        def run(code):
            shown = []
            reply = client.execute_interactive(code, output_hook=shown.append, timeout=300)
            assert {m["msg_type"] for m in shown} <= {"status", "execute_input", "stream", "error"}
            return reply["content"], "".join(m["content"].get("text", "") for m in shown)

        reply, text = run("import gandata; _ = gandata.convert('pets', 'local', size=4)")
        assert (reply["status"], text) == (
            "ok",
            "Found image files: 12 images\nWriting 12 images\n",
        )
        with servers.dask_cluster(1) as (flags, _):
            flags = [*flags, "--misspelled=1"]
            reply, text = run(f"_ = gandata.convert('pets', 'dask', size=4, beam_options={flags})")
        assert reply["status"] == "ok" and "misspelled" in text and "Writing 12" in text
        reply, _ = run("gandata.convert('pets', 'local')")
        assert reply["ename"] == "DatasetError" and "overwrite=True" in reply["evalue"]
        client.stop_channels()
    finally:
        kernel.shutdown_kernel(now=True)
    assert convert(pets, tmp_path / "right", size=4) == gandata.info(tmp_path / "dask")
    assert contents(tmp_path / "local") == contents(tmp_path / "right")
