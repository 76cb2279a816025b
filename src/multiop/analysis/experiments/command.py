"""The solver's command, whose words hold places such as `{rate}` for the values of a design."""

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence

from multiop.data.files.run_folder import FOLDER
from multiop.errors import MultiopError, in_callers_terms, unknown, warn

# Braces in a word with spaces, or after a dollar, are more likely a script's own.
LIKELY_PLACE = re.compile(r"(?<![${])\{([^\W\d]\w*)\}")


class SolverCommand:
    """The words that start the solver. No shell reads them, so a value stays within its word whatever it holds."""

    def __init__(self, words: Sequence[str], parameters: Collection[str]) -> None:
        if isinstance(words, str) or not words:
            fix = in_callers_terms(
                command="Write it after --, as in -- python solve.py {rate} {folder}",
                python="Give a list of its words, such as ['python', 'solve.py', '{rate}', '{folder}']",
            )
            raise MultiopError(f"The solver's command is missing. {fix}.")
        self.words = [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in words]
        names = [*parameters, FOLDER]
        known = "|".join(map(re.escape, names))
        self._places = re.compile(rf"\{{(\{{(?:{known}|\w+)\}})\}}|\{{({known})\}}")
        if any(place[2] for place in self._places.finditer(self.words[0])):
            raise MultiopError(
                f"The command starts with '{self.words[0]}', so the designs would choose the program. Name the "
                "program itself, and pass the value as an argument."
            )
        for word in self.words:
            for name in LIKELY_PLACE.findall(word) if len(word.split()) == 1 else ():
                if name not in names:
                    raise unknown("parameter", name, names, f" in the designs, for '{word}' in the command")

    def uses(self, name: str) -> bool:
        """Tell whether the command has a place for this value."""
        return any(place[2] == name for word in self.words for place in self._places.finditer(word))

    def check_program_exists(self) -> None:
        """Fail once, rather than in every run, if this machine lacks the program."""
        if shutil.which(self.words[0]) is None:
            raise MultiopError(
                f"The program '{self.words[0]}' was not found, or may not be run. No shell reads the command, so give "
                "each word separately, and start a script by its interpreter or its path, as in ./solve.sh."
            )

    def warn_if_folder_is_unused(self) -> None:
        """Warn of a command that cannot know where its results belong."""
        if not self.uses(FOLDER):
            warn("The command has no {folder}, so the solver is not told where to leave its results.")

    def for_design(self, values: Mapping[str, str], folder: os.PathLike[str]) -> list[str]:
        """Fill in the places, in one pass so that braces in a value stay as they are. `{{name}}` gives `{name}`."""
        filling = {**values, FOLDER: os.fspath(folder)}
        return [self._places.sub(lambda place: place[1] or filling[place[2]], word) for word in self.words]
