"""The journal of a fit's decisions, by which it resumes, and the keys that they are stored under."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch import Tensor

Note = TypeVar("Note")


@dataclass
class Journal:
    """Decisions and finished work. A resumed fit runs the same code, and skips whatever is noted here."""

    notes: dict[str, Any] = field(default_factory=dict)
    """The results by their keys. They are stored as JSON, so a tuple comes back as a list."""
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def once(self, key: str, work: Callable[[], Note]) -> Note:
        """Return the result that is noted under `key`, after doing the work if there is none yet."""
        if key not in self.notes:
            self.notes[key] = work()
        return self.notes[key]


class Key:
    """Every key of the journal, in the order in which a fit reaches them. Fill in the braces with `format`.

    These strings are part of the checkpoint format: if one changes, older checkpoints no longer resume where they
    stopped. That is why some say "turn" for the steps on one window.
    """

    # The closed forms.
    BASELINE = "{model}"
    FULL_BASELINE = "{model} in full"
    FULL_BASELINE_RELATIVE_L2 = "{model} in full, relative L2"
    HAS_TIME_FOR_FULL_BASELINE = "{model} has time"
    HAS_TIME_FOR_FOLDS = "folds have time"
    CROSS_VALIDATED_BASELINE = "{model} on all folds"
    HAS_TIME_FOR_REFIT = "{model} has time to refit"
    NO_TIME_FOR_NETWORKS = "time is up"

    # The comparison of networks.
    CANDIDATES_BUILT = "entered"
    RACE_STARTS = "race starts"
    TURN = "race {turn} is decided"
    TURN_STEPS = "race {turn}"
    TURN_TAKEN = "race {turn} is taken"
    ENDING = "race ends"
    WINNER = "winner"
    PLAY_OFF = "play-off"
    PLAY_OFF_HAS_TIME = "play-off has time for {fold}"
    PLAY_OFF_BUILT = "play-off of {candidate} on {fold} is built"
    PLAY_OFF_STEPS = "play-off of {candidate} on {fold}"
    PLAY_OFF_ERROR = "play-off of {candidate} on {fold} is scored"

    # The networks of an average. Each but the first has the keys of the final training after its own prefix.
    MEMBER_ENDS = "members end"
    MEMBER_BUILT = "member {fold} is built"
    MEMBER_PREFIX = "member {fold}: "

    # The final training. A large set is taken window by window, and a small one in two parts.
    END_OF_TRAINING = "training ends"
    ANNEALING = "annealing"
    WINDOW = "turn {window}"
    TAKES_WINDOW = "turn {window} is taken"
    FIRST_PART = "first part"
    LAST_PART_PLAN = "last part is planned"
    LAST_PART = "last part"

    # The share of the budget at which a stage of training ends. `stage` is one of the keys above.
    END_OF_STAGE = "{stage} ends"

    # The fields of the note under LAST_PART_PLAN.
    PLAN_VALIDATION_ERROR = "error"
    PLAN_TRAINING_ERROR = "training error"
    PLAN_CONTINUES = "goes on"
    PLAN_REFITS = "refits"
    PLAN_CURVE = "curve"

    # The tensors, which are noted with that plan.
    VALIDATED_PREDICTIONS = "validated"
    VALIDATED_WEIGHTS = "validated model"
