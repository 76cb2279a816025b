"""The ways in which programs spell a number in a cell."""

import re

import numpy as np

MISSING = ("", "NaN", "nan", "NAN", "-nan", "-NaN", "-nan(ind)", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "-")
PLAIN = re.compile(r"[+-]?(?:(?:\d[\d.,]*|[.,]\d+)(?:[eE][+-]?\d+)?|[iI]nf(?:inity)?)")
# Fortran marks double precision with a D, and drops the letter to make room for an exponent of three digits.
LETTER_EXPONENT = re.compile(r"([+-]?(?:\d+\.\d*|\.\d+|\d+(?=.[+-])))[dDqQ]([+-]?\d+)")
BARE_EXPONENT = re.compile(r"([+-]?\d?\.\d{2,})([+-][1-3]\d\d)")
SHORT_EXPONENT = re.compile(r"([+-]?\d+(?=[dD]\d)|[+-]?\d?\.\d(?=[+-][1-3]\d\d$))[dD]?([+-]?\d{1,3})")
"""`1D0` and `1.0-100`, which could also be a label and a range."""
_PART = r"(?:(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d+)?|[nN]a[nN]|[iI]nf)"
COMPLEX = re.compile(rf"\(?[+-]?(?:{_PART} ?[+-]-? ?)?{_PART}[ij]\)?")
NUMBER = re.compile("|".join(form.pattern for form in (PLAIN, LETTER_EXPONENT, BARE_EXPONENT, COMPLEX)))
OVERFLOW = re.compile(r"\*{3,}")
"""What Fortran writes for a number that is too long for its field."""
SPREADSHEET_ERROR = re.compile(r"#(?:DIV/0!|NAME\?|[A-Z]{3,}!)")
_NO_WORD = re.compile("|".join(form.pattern for form in (NUMBER, SHORT_EXPONENT, OVERFLOW, SPREADSHEET_ERROR)))


def is_word(cell: str) -> bool:
    """Tell whether a cell holds text, and neither a number nor something that stands for one."""
    return cell not in MISSING and not _NO_WORD.fullmatch(cell)


def starts_with_number(line: str) -> bool:
    """Tell whether a line's first cell is a number, or stands for one, under any common separator."""
    first = re.match(r"\s*([^\s,;]+)", line)
    return first is not None and first[1] != "-" and not is_word(first[1])


def to_number(cell: str) -> float | complex:
    """Return the value of a cell that has a decimal point and no thousands separators, or NaN if it is no number."""
    if match := LETTER_EXPONENT.fullmatch(cell) or BARE_EXPONENT.fullmatch(cell) or SHORT_EXPONENT.fullmatch(cell):
        return float(f"{match[1]}e{match[2]}")
    try:
        if COMPLEX.fullmatch(cell):
            return complex(cell.strip("()").replace(" ", "").replace("+-", "-")[:-1] + "j")
        return float(cell) if PLAIN.fullmatch(cell) else np.nan
    except ValueError:
        return np.nan
