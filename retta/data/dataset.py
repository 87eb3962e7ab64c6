"""What all stored data sets share, whether their inputs lie in files, arrays or tables."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retta.data.domain import CLEAN, Domain
from retta.data.images import SIDES_SAMPLED, Crop, Size, typical_side
from retta.data.labels.class_list import ClassList, class_list
from retta.data.labels.entries import WITHOUT_LABELS, Labels
from retta.data.labels.matching import (
    Labelled,
    all_classes,
    classes_in,
    labelled,
    require_models_order,
)
from retta.data.listing import FileLists
from retta.data.samples import SAMPLED, UNLABELLED, DataSet, InputSpec, Samples, corrupted
from retta.errors import Complaints, InputError, require
from retta.system.hashing import digest


@dataclass(frozen=True)
class Stored:
    """The inputs of one domain, with the classes that they state. No model is known yet."""

    names: Sequence[str]
    labels: Labels
    read: Callable[[int], Any]  # an image, text or tensor; it must pickle
    digests: Callable[[NDArray[np.int64]], tuple[str, str]]  # for these labels; see `Samples`
    sizes: Callable[[int], Sequence[Size]]  # of so many images, evenly spaced
    are_images: bool = True
    are_cut: bool = False  # then they are scaled to the model's size, and nothing is cut off
    partial: bool = False
    generated: bool = False

    def samples(self, needs: InputSpec, result: Labelled | None = None) -> Samples:
        """Return the inputs as the model takes them. Without `result` they have no labels."""
        result = result or Labelled([UNLABELLED] * len(self.names))
        labels, notes, read = np.array(result.labels, np.int64), [*result.assumptions], self.read
        fingerprint, contents = self.digests(labels)
        if self.are_images:
            crop = needs.whole_images() if self.are_cut else needs.images()
            read = partial(_cropped, read, crop)
            if crop.cuts_again and (crop.size, crop.size) in self.sizes(SAMPLED):
                fingerprint = digest([fingerprint, "cut again"])
                notes.append(
                    f"Images of {crop.size} pixels are resized and cut again, as the model's "
                    f"publisher does. If they were cut already, set model.input.size={crop.size}."
                )
        return Samples(
            *(self.names, labels, read, fingerprint),
            generated=self.generated,
            partial=self.partial,
            class_names=result.class_names,
            contents=contents,
            assumptions=notes,
            label_of=result.label_of,
            columns=self.labels.columns,
        )

    def with_labels(self, **changes: Any) -> "Stored":
        return replace(self, labels=replace(self.labels, **changes))

    def without_labels(self) -> "Stored":
        return self.with_labels(found=[""] * len(self.names), every=(), assumptions=())


class StoredDataSet(DataSet):
    """A subclass finds its inputs, and this checks, labels, crops and corrupts them."""

    files: FileLists
    classes: Path | None = None  # the user's class list
    num_classes: int | None = None  # if the model must have so many
    is_corrupted = False  # whether it holds its corruptions ready-made

    @abstractmethod
    def find(self, domain: Domain) -> Stored:
        """Find a domain's inputs. A set that is corrupted as it is read is asked only for CLEAN."""

    def find_clean(self) -> Stored | None:
        """Find inputs like those that the model was trained on."""
        return None

    def standard_classes(self) -> Sequence[str]:
        """Return the classes of a standard set, in their published order."""
        return ()

    def typical(self) -> Stored:
        """Return the domain whose classes and sizes stand for all."""
        return self.stored(Domain(CLEAN))

    @cached_property
    def stored(self) -> Callable[[Domain], Stored]:
        find, has_domains = cache(self.find), self.natural or self.is_corrupted
        return lambda domain: find(domain if has_domains else Domain(CLEAN))

    @cached_property
    def stored_clean(self) -> Stored | None:
        return self.find_clean()

    def check(self, domains: Sequence[Domain]) -> None:
        with Complaints() as complaints:
            for domain in dict.fromkeys(domains):
                complaints.passes(self._check, domain)
            if self.classes:
                self.files.class_table(self.classes)

    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples:
        samples = self.samples(self.stored(domain), needs)
        is_ready = self.natural or self.is_corrupted
        return samples if is_ready else corrupted(samples, needs, domain, seed)

    def samples(self, stored: Stored, needs: InputSpec) -> Samples:
        """Label some of its inputs for the model."""
        require(
            stored.are_images or needs.crop is None or self.example is not None,
            "This data is text, and needs a text model, such as model=distilbert.",
        )
        if self.num_classes:
            needs.require_classes(self.num_classes)
        standard = self.standard_classes()
        labels = replace(stored.labels, stated=standard or stored.labels.stated)
        listed = self._class_list(needs.classes, labels)
        if self.outputs:
            whole = listed or ClassList.of(standard, "in their published order")
            listed = whole._replace(classes=[whole.classes[output] for output in self.outputs])
            standard = listed.names
        result = labelled(labels, needs, listed)
        if not (standard or listed):
            require_models_order(result, labels, needs)
        usual = {name: label for label, each in enumerate(standard) for name in (each, str(label))}
        if standard and not self.classes and result.label_of.items() <= usual.items():
            result = result._replace(assumptions=labels.assumptions)  # its own order is no guess
        return stored.samples(needs, result)

    def source(self, needs: InputSpec) -> Samples | None:
        return self.stored_clean.samples(needs) if self.stored_clean else None

    def labelled_source(self, needs: InputSpec) -> Samples | None:
        if (clean := self.stored_clean) is None:
            return None
        require(
            all(clean.labels.found),
            f"This method needs clean labels. Sort {clean.labels.where} into class folders.",
        )
        if clean.labels.are_folders and not self.natural:  # number them as the stream's classes
            scored = self.typical().labels
            stated = all_classes([scored]) if scored.label_names else scored.stated
            clean = clean.with_labels(stated=stated, every=stated or classes_in(scored))
        return self.samples(clean, needs)

    def source_size(self) -> int | None:
        return len(self.stored_clean.names) if self.stored_clean else 0

    def class_names(self) -> Sequence[str]:
        if (standard := self.standard_classes()) and not self.classes:
            return standard
        labels = self.typical().labels
        return all_classes([labels], self._class_list(self.num_classes, labels))

    def image_side(self) -> int | None:
        return typical_side(self.typical().sizes(SIDES_SAMPLED))

    def _check(self, domain: Domain) -> None:
        stored = self.stored(domain)
        if any(found := stored.labels.found) and not all(found):
            raise InputError(
                f"'{stored.names[found.index('')]}' in {stored.labels.where} has no class, while "
                f"other inputs have one. Label it, or remove it. {WITHOUT_LABELS}"
            )
        require(
            stored.are_images or self.natural or domain.name == CLEAN,
            "Text cannot be corrupted. Set corruption=none.",
        )

    def _class_list(self, count: int | None, labels: Labels) -> ClassList | None:
        if (path := self.classes) is None:
            return None
        table, found = self.files.class_table(path), frozenset(classes_in(labels))
        return self.files.once((path, count, found), lambda: class_list(table, count, found))


def _cropped(read: Callable[[int], Any], crop: Crop, index: int) -> Any:
    return crop(read(index))
