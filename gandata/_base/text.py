"""From bytes to text. A code page can't be told from a few words, so none is ever guessed."""

_UNICODE = (
    *("ascii", "utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)


def decoded(data: bytes, named: str | None) -> str:
    """Unicode, or else the one `named` encoding. Raises `UnicodeDecodeError`."""
    import chardet

    usual = named or "utf-8"
    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=(*_UNICODE, usual), no_match_encoding=usual
    )["encoding"]
    # For a code page, chardet gives the name of a superset, which may differ in a few characters.
    return data.decode(found if found and found.lower().startswith("utf") else usual)


def undecodable(error: UnicodeDecodeError) -> str:
    """Where a text fails to decode, for a message."""
    line = error.object[: error.start].count(b"\n") + 1
    byte = error.object[error.start : error.start + 1].hex().upper()
    return f"line {line} has the byte 0x{byte}, which is not {error.encoding.upper()}"
