"""What the data sets with natural domains share: how their domains are named."""

from abc import abstractmethod
from collections.abc import Sequence

from retta.data.domain import CLEAN, Domain
from retta.data.samples import ALL, DataSet
from retta.data.spelling import plain
from retta.errors import unknown

RESERVED = (ALL, CLEAN)


class NaturalDataSet(DataSet):
    """Its domains were collected apart, such as photographs and sketches, and have no severity."""

    natural = True

    @property
    @abstractmethod
    def available(self) -> Sequence[str]:
        """The names of its domains, sorted."""

    def domains(self, names: Sequence[str], severity: int) -> list[Domain]:
        groups = {ALL: self.available, CLEAN: [CLEAN]}
        return [Domain(each) for name in names for each in groups.get(name) or [self.named(name)]]

    def named(self, name: str) -> str:
        """The domain's own spelling: real_world is easier to type than "Real World"."""
        if name in self.available:
            return name
        alike = [own for own in self.available if plain(own) == plain(str(name))]
        if len(alike) != 1:
            raise unknown("domain", name, self.available)
        return alike[0]
