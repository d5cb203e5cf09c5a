"""Single models, and random mixes of two."""

from sweeper.families.family import Family, SweepContext
from sweeper.routing.points import ALONE, MIX
from sweeper.routing.policy import Policy


class Mix(Family):
    name = MIX
    title, phrase = "Random mix of models", "a random mix of the models"
    rule = "Pick among single models without looking at the row"

    def candidates(self, context: SweepContext) -> list[Policy]:
        return []


class Alone(Mix):
    """What a user would have without the sweep. It is listed only where `Mix` has the combiner's help."""

    name = ALONE
    title, phrase = "Random mix, not combined", "a random mix with no combiner"
    rule = "The same, with each model's own answer"
    combines = False

    def applies(self, context: SweepContext) -> bool:
        return any(context.combining)
