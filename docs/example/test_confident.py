from confident import Confident

from retta.contract import Contract


class TestConfident(Contract):
    def method(self, learner):
        return Confident(learner)
