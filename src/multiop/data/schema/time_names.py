"""The names that mean time."""

import re

TIME_WORDS = re.compile(r"t|t[sn]|nt|\w*time\w*|(step|frame|snapshot|date|second|minute|hour|day|week|month|year)s?")


def means_time(name: str) -> bool:
    """Return whether a word of the name means time. A capital T alone is more likely a temperature."""
    words = re.findall(r"[A-Za-z]+", re.sub(r"[(\[].*", "", name))
    return any(word != "T" and TIME_WORDS.fullmatch(word.casefold()) for word in words)
