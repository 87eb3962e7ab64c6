"""A schedule says which domains follow which, and where the learner is reset.

It is a function from the domains to a list of episodes. An episode is a list of domains or legs,
and the learner is reset before each episode.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from retta.data.domain import CLEAN, Domain
from retta.errors import require


@dataclass(frozen=True)
class Leg:
    """Domains whose inputs make one unbroken run of batches. Each is scored as a cell of its own.

    Args:
        turns: positions in `domains`, in the order that they come; by default each comes once.
        mixed: whether the turns' inputs are interleaved at random.
        after: for a pass over clean data, the name of the domain that it follows.
    """

    domains: Sequence[Domain]
    turns: Sequence[int] | None = None
    mixed: bool = False
    after: str | None = None


Episodes = Sequence[Sequence[Domain | Leg]]
Schedule = Callable[[Sequence[Domain]], Episodes]


def episodic(domains: Sequence[Domain]) -> Episodes:
    return [[domain] for domain in domains]


def continual(domains: Sequence[Domain]) -> Episodes:
    return [domains]


def recurring(domains: Sequence[Domain], rounds: int = 20) -> Episodes:
    return [[*domains] * rounds]


def mixed(domains: Sequence[Domain]) -> Episodes:
    return [[Leg(domains, mixed=True)]]


def lifelong(domains: Sequence[Domain]) -> Episodes:
    """Follow each domain with the clean set."""
    _require_shifted(domains, "lifelong")
    pairs = ((each, Leg([Domain(CLEAN, each.severity)], after=each.name)) for each in domains)
    return [[leg for pair in pairs for leg in pair]]


def gradual(domains: Sequence[Domain]) -> Episodes:
    """Let each corruption rise from severity 1 and fall again. A natural domain comes once."""
    _require_shifted(domains, "gradual")

    def rise_and_fall(name: str, peak: int) -> Leg:
        rising = [Domain(name, level) for level in range(1, peak + 1)]
        return Leg(rising, turns=[*range(peak), *reversed(range(peak - 1))])

    return [
        [rise_and_fall(each.name, each.severity) if each.severity else each for each in domains]
    ]


SCHEDULES: dict[str, Schedule] = {
    schedule.__name__: schedule
    for schedule in (episodic, continual, recurring, lifelong, mixed, gradual)
}


def _require_shifted(domains: Sequence[Domain], schedule: str) -> None:
    require(
        all(domain.name != CLEAN for domain in domains),
        f"A {schedule} stream needs corruptions or other domains. Leave out corruption=none.",
    )
