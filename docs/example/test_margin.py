from margin import Margin

import retta
from retta.contract import Contract


class TestMargin(Contract):
    def method(self, learner):
        return Margin(learner)


class TestReTTAOnMargin(Contract):
    def method(self, learner):
        return retta.ReTTA(Margin(learner))
