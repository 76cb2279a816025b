"""The studies that have a mesh for each design. A folder holds STUDY-train and STUDY-test for each."""

import multiop

# Each study's pattern of runs, and its outputs.
STUDIES = {
    "plate": ("run_*.vtu", ["displacement", "von_mises"]),
    "flow": ("run_*", ["U", "p"]),
    "bracket": ("run_*.frd", ["DISP", "STRESS"]),
}


def runs_and_table(folder, study, split):
    """Return the paths of the runs, and that of their table if they have one."""
    folder = folder / f"{study}-{split}"
    return sorted(folder.glob(STUDIES[study][0])), table if (table := folder / "runs.csv").exists() else None


def read_study(folder, study, split):
    """Return the runs as `multiop.read` does."""
    runs, table = runs_and_table(folder, study, split)
    return multiop.read(runs, table=table, outputs=STUDIES[study][1])
