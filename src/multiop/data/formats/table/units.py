"""Units in a heading, or in a row of their own below the headings."""

import re

BRACKETED = re.compile(r"\[.*\]|\(.*\)")
# A short list, because a full one would take most single letters, as in f(t) or max(T), for units.
SYMBOL = re.compile(
    r"[pnuµμmcdhkMG]?(?:m|s|g|N|Pa|J|W|V|A|Hz|K|mol|bar|rad|L|Wh|Nm|eV|Ohm|Ω)"
    r"|[°º][CF]?|deg[CF]?|%|h|hr|min|sec|rpm|dB|psi|ksi|atm|in|ft|lbf?|mph|ppm|mT"
)
OPERATORS = re.compile(r"[\s\d()*/^·.²³⁻¹-]+")
TRAILING = re.compile(r"\[([^\[\]]+)\]$|\(((?:[^()]|\([^()]*\))+)\)$")


def is_unit(text: str) -> bool:
    """Tell whether a text is made only of common units' symbols, with their powers, products and quotients."""
    symbols = [symbol for symbol in OPERATORS.split(text) if symbol]
    return bool(symbols) and all(SYMBOL.fullmatch(symbol) for symbol in symbols)


def unit_in_heading(heading: str, *, is_certain: bool = False) -> str | None:
    """Return the unit in `p (Pa)` or `p [Pa]`. Unless it `is_certain` that brackets hold one, it must look like one."""
    match = TRAILING.search(heading)
    if match is None or match.start() == 0:
        return None
    inside = (match[1] or match[2]).strip()
    is_set_apart = heading[match.start() - 1] == " "
    has_letters_in_square_brackets = match[1] is not None and re.search(r"[^\W\d]", inside) is not None
    if is_set_apart and (is_certain or has_letters_in_square_brackets):
        return inside
    return inside if is_unit(inside) else None


def is_bracketed_row(cells: list[str]) -> bool:
    """Tell whether a row such as `[m], (m/s), -` has brackets round all that is in it."""
    return all(cell in ("", "-") or BRACKETED.fullmatch(cell) for cell in cells)


def is_bare_row(cells: list[str]) -> bool:
    """Tell whether a row such as `m, m/s, -` is one of units. Most of its cells must be known ones."""
    filled = [cell for cell in cells if cell not in ("", "-", "1")]
    known = [cell for cell in filled if is_unit(cell) or BRACKETED.fullmatch(cell)]
    return 2 * len(known) > len(filled) and not any(re.fullmatch(r"[\d.,+-]+", cell) for cell in filled)


def units_in_row(cells: list[str]) -> list[str | None]:
    """Return each cell's unit without its brackets, or None for an empty cell or a dash."""
    units = [cell[1:-1].strip() if BRACKETED.fullmatch(cell) else cell for cell in cells]
    return [None if unit in ("", "-") else unit for unit in units]


def split_brackets(heading: str) -> tuple[str, str | None]:
    """Split `p (Pa)` into `p` and `Pa`, whether or not its brackets hold a unit."""
    match = TRAILING.search(heading)
    if match is None or match.start() == 0:
        return heading, None
    return heading[: match.start()].rstrip(), (match[1] or match[2]).strip()
