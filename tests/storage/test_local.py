import pytest

from gandata._storage.location import Location


@pytest.mark.parametrize("listed_size", [None, 0, 4, 5, 6, 2**40])
def test_a_file_is_read_whole_whatever_size_was_listed(tmp_path, listed_size):
    (tmp_path / "file").write_bytes(b"whole")
    assert Location.of(tmp_path / "file").read(listed_size) == b"whole"


@pytest.mark.parametrize("listed_size", [None, 5])
def test_a_failed_read_names_its_file(tmp_path, listed_size):
    with pytest.raises(IsADirectoryError) as raised:
        Location.of(tmp_path).read(listed_size)
    assert raised.value.filename == str(tmp_path)
