"""Text files, in the encodings that editors and spreadsheets save."""

from pathlib import Path

import charset_normalizer

from multiop.errors import MultiopError


def read_text(path: Path) -> str:
    text = charset_normalizer.from_path(
        path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
    ).best()
    if text is None:
        raise MultiopError(f"'{path}' is not text. Save it as UTF-8.")
    return str(text)
