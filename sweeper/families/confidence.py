"""Below some confidence of the predictor's, ask one fixed expert."""

from sweeper.families.family import Family, SweepContext
from sweeper.routing.policy import ConfidenceThreshold, Policy


class Confidence(Family):
    name = "confidence"
    title, phrase = "Confidence threshold", "a confidence threshold"
    rule = "Ask one fixed expert when the predictor is unsure"

    def applies(self, context: SweepContext) -> bool:
        return context.space.spec.predictor.has_confidence

    def candidates(self, context: SweepContext) -> list[Policy]:
        models = range(len(context.singles))
        pairs = [tuple(model in (0, expert) for model in models) for expert in models[1:]]
        policies = [
            ConfidenceThreshold(usable=usable, reads_predictor=True, combines=combines)
            for usable in pairs
            for combines in context.combining
        ]
        return [threshold for policy in policies for threshold in self.variations(context, policy)]
