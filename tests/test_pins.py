import importlib.metadata

import paths
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

OLDEST_PYTHON = "3.11.0"


def test_every_installed_pin_supports_the_oldest_python():
    lines = (paths.ROOT / "constraints.txt").read_text().splitlines()
    pins = {pin.name.lower(): pin for pin in map(Requirement, (line for line in lines if not line.startswith("#")))}
    needs = {
        found.name: SpecifierSet(found.metadata.get("Requires-Python", ""))
        for found in importlib.metadata.distributions()
        if found.name.lower() in pins and found.version in pins[found.name.lower()].specifier
    }
    assert needs and not {name: str(need) for name, need in needs.items() if OLDEST_PYTHON not in need}
