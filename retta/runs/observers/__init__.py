"""Whatever looks at a lane beside the scoring. A new feature of the loop is a new observer."""

from retta.runs.scoring.leg_scorer import LegScorer, Step


class Observer:
    """Watches one episode. It changes neither the lane nor a prediction."""

    def before_step(self, leg: LegScorer, step: Step) -> None:
        """Look at a batch before the method does. What it adds to `step` is written down."""

    def after_step(self, leg: LegScorer, step: Step) -> None:
        """Look at a scored step. On a GPU another thread calls this, during the next step."""

    def end_of_leg(self, leg: LegScorer) -> None:
        """Add to the leg's cells, before their records are written. This is never measured."""
