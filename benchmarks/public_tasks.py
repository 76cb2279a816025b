"""How to train and test on each public data set. docs/benchmarks.md says where the files come from."""

from pathlib import Path

from commands import WORK


def described(name, data):
    """Copy a description to the work folder, with the data's folder in place of DATA, and return its path."""
    text = (Path(__file__).parent / "descriptions" / f"{name}.toml").read_text(encoding="utf-8")
    WORK.mkdir(exist_ok=True)
    (WORK / f"{name}.toml").write_text(text.replace("DATA/", f"{data.as_posix()}/"), encoding="utf-8")
    return WORK / f"{name}.toml"


def public_tasks(data):
    """Return what each task trains on, and then each of its tests' data with the best baseline's error on it."""

    def by_description(name, baseline, **more_tests):
        return [described(name, data)], {name: (described(name, data), baseline), **more_tests}

    darcy, burgers = data / "neuralop/darcy", data / "neuralop/burgers"
    antiderivative = data / "antiderivative/antiderivative_aligned"
    return {
        "darcy": (
            [f"{darcy}_train_16.pt", "--input", "x", "--output", "y"],
            {"darcy": (f"{darcy}_test_16.pt", 0.0901), "darcy at 32": (f"{darcy}_test_32.pt", 0.115)},
        ),
        "burgers": (
            [f"{burgers}_train_16.pt", "--input", "x:sample,s", "--output", "y:sample,t,s", "--periodic", "s"],
            {"burgers": (f"{burgers}_test_16.pt", 0.00160)},
        ),
        "green": by_description("green", 2.4e-8),
        "poisson": by_description(
            "poisson", 4.9e-8, rough=(data / "poisson-mesh/poisson_test_ls_0.2_5082.npz", 0.00191)
        ),
        "cavity": by_description("cavity", 0.00213),
        "antiderivative": (
            [f"{antiderivative}_train.npz"],
            {"antiderivative": (f"{antiderivative}_test.npz", 0.00354)},
        ),
        "elastic": by_description("elastic", 3.7e-8),
        "transonic-pressure": by_description("transonic-pressure", 0.00173),
        "transonic-shear": by_description("transonic-shear", 0.00886),
        "noise": by_description("noise", 0.0119),
        "sst": by_description("sst", 0.00214),
    }
