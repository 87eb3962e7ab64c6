from distilled import Distilled

from retta.contract import Contract


class TestDistilled(Contract):
    norms = ("ln",)

    def method(self, learner):
        return Distilled(learner)
