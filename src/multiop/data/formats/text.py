"""Text files, in the encodings that editors and spreadsheets save."""

from pathlib import Path

from bs4.dammit import UnicodeDammit


def read_text(path: Path) -> str:
    # A byte-order mark decides, then these in order. Statistical detectors misread short UTF-8 tables.
    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
