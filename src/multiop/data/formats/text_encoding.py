"""Text files, in the encodings that editors and spreadsheets save."""

import codecs
import io
import re
from pathlib import Path

from bs4.dammit import UnicodeDammit

# Word processors and spreadsheets put these where a keyboard has plain ones.
TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\ufeff": None, "\x1a": None})
WIDE_ENCODINGS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def is_binary(start: bytes) -> bool:
    """Tell whether the start of a file has more than a stray one of the control characters that text lacks."""
    controls = re.findall(rb"[\x00-\x06\x0e-\x19]", start)
    return not start.startswith(WIDE_ENCODINGS) and len(controls) > 1 + len(start) // 200


def read_text(path: Path) -> str:
    """Read a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with plain newlines, minus signs and spaces."""
    # A byte-order mark decides, then these in order. Statistical detectors misread short UTF-8 tables.
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return io.StringIO(text, newline=None).read().translate(TYPOGRAPHY)
