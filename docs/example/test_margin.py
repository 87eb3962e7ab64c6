from margin import Margin

import retta
from retta.contract import Contract


class TestMargin(Contract):
    norms = ("bn", "ln")

    def method(self, learner):
        return Margin(learner)


class TestReTTAOnMargin(Contract):
    norms, batch_size = ("gn",), 4

    def method(self, learner):
        return retta.ReTTA(Margin(learner))
