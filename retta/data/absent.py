"""A stand-in for a data set that is missing, so that the rest of its run can still be checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from retta.data.domain import CLEAN, Domain
from retta.data.samples import DataSet
from retta.errors import InputError


@dataclass
class Absent(DataSet):
    """Gives whatever needs the data the same complaint, which the user then hears once."""

    complaint: str

    def domains(self, names: Sequence[str], severity: int) -> list[Domain]:
        return [Domain(name, severity) for name in names if name != CLEAN] or [Domain(CLEAN)]

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(self.complaint)

    check = open = source = labelled_source = class_names = image_side = _refuse
