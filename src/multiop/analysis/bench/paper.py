"""The results of Weihs, Sun, Zhang and Schaeffer (2025), on their own data."""

COLUMNS = ("deeponet", "deeponet-c", "mionet", "monet", "mno-s", "mno-l")
SAMPLES_PER_OPERATOR = 50

_PERCENT = {
    ("conservation", "test"): (6.59, 5.36, 5.65, 5.67, 4.49, 3.84),
    ("conservation", "ood"): (9.00, 6.59, 8.48, 7.20, 6.64, 5.92),
    ("diffusion-reaction-advection", "test"): (13.63, 4.91, 3.95, 3.80, 3.39, 2.51),
    ("diffusion-reaction-advection", "ood"): (15.10, 7.07, 7.06, 6.21, 5.47, 4.27),
    ("klein-gordon", "test"): (24.03, 5.67, 7.73, 4.53, 3.56, 2.50),
    ("klein-gordon", "ood"): (33.82, 7.90, 13.78, 7.87, 7.30, 5.90),
    ("diffusion-reaction", "test"): (9.68, 6.59, 5.65, 5.77, 4.62, 3.34),
    ("wave", "test"): (56.37, 9.31, 13.66, 6.95, 5.72, 4.41),
}
FAMILIES = tuple(dict.fromkeys(family for family, _ in _PERCENT))


def error(family: str, split: str, column: str | None) -> float | None:
    """Return the paper's relative L2 error for a family, split and column, or None if it gives none."""
    if column not in COLUMNS or (family, split) not in _PERCENT:
        return None
    return round(_PERCENT[family, split][COLUMNS.index(column)] / 100, 4)
