"""A folder per domain, as PACS, Office-Home and DomainNet come."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from retta.data.class_names import all_classes
from retta.data.classes import NOT_CLASSES
from retta.data.domain import CLEAN, Domain
from retta.data.folder import (
    images_in,
    listed_in,
    require_all_or_none,
    to_outputs,
    top_folders,
    unlabelled,
)
from retta.data.images import typical_side
from retta.data.listing import FileLists, Listing, first_images, subfolders
from retta.data.manifests import FOLDERS, Labels
from retta.data.natural import RESERVED, NaturalDataSet
from retta.data.samples import InputSpec, Samples
from retta.data.spelling import is_number, plain, whole_number
from retta.errors import require, require_count, some_of

_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl")
_USUAL_SPLITS = ("list", "", "test")  # clipart_list.txt, Art.txt, clipart_test.txt
_LIST_PLACES = ("", "splits", "image_list", "domainnet126_lists")


@dataclass
class Domains(NaturalDataSet):
    """Images at <domain>/<class>/, labelled by those folders or by one list file per domain.

    Args:
        root: the folder of domains, or one that holds it under one of the names in `folders`.
        split: "test" reads <domain>_test.txt, or else <domain>/test/<class>/, and likewise for
            any other word. "folders" ignores list files. None takes the usual ones, if any.
        lists: the folder of list files, if they do not lie with the images.
        classes: the model's classes, in the order of its outputs.
        num_classes: how many classes the data set has.
        sizes: how many images each domain of a standard set has.
        clean: the domain that the model was trained on, or a folder of such images.
        label_column: the list files', by its head or its number from 1; or "folders".
    """

    files: FileLists
    root: Path
    folders: Sequence[str] = ()
    split: str | None = None
    lists: Path | None = None
    classes: Path | None = None
    num_classes: int | None = None
    sizes: Mapping[str, int] | None = None
    clean: str | int | None = None  # a domain may be named 2019
    label_column: str | int | None = None

    def __post_init__(self) -> None:
        self.folder = next(filter(Path.is_dir, (self.root / n for n in self.folders)), self.root)
        if self.num_classes is not None:
            require_count("data.num_classes", self.num_classes)

    @property
    def available(self) -> Sequence[str]:
        return list(self._lists or self._trees)

    def check(self, domains: Sequence[Domain]) -> None:
        require(
            self._lists or self.label_column is None,
            "data.label_column has no effect without list files. Leave the setting out.",
        )
        for domain in dict.fromkeys(domains):
            folder, listing, labels = self._contents(self._place(domain))
            require_all_or_none(listing, labels)
            if not any(labels.found):
                warnings.warn(
                    f"{folder} has no class folders or labels, so it gets no accuracy. "
                    "Labelled images lie at data.root/DOMAIN/CLASS/.",
                    stacklevel=1,
                )
        if self.classes:
            self.files.class_table(self.classes)

    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples:
        place = self._place(domain)
        folder, listing, labels = self._contents(place)
        every = self._class_names(needs) if any(labels.found) else []
        own = to_outputs(self.files, labels, self.classes, needs.classes, every)
        samples = self.files.samples(folder, listing, own, needs.images())
        sizes = {plain(name): size for name, size in (self.sizes or {}).items()}
        return replace(
            samples,
            partial=sizes.get(plain(str(place))) not in (None, len(samples)),
            assumptions=[*self._choice_of_lists(), *samples.assumptions],
        )

    def source(self, needs: InputSpec) -> Samples | None:
        place = self._place(Domain(CLEAN))
        if isinstance(place, Path):
            return unlabelled(self.files, place, needs)
        return self.open(needs, Domain(place), seed=0)

    def class_names(self) -> Sequence[str]:
        labels = [self._contents(name)[2] for name in self._lists]
        folders = () if self._listed_classes else self._folder_classes
        return all_classes(self.files, labels, self.classes, folders)

    def image_side(self) -> int | None:
        return typical_side(path for tree in self._trees.values() for path in first_images(tree))

    def _place(self, domain: Domain) -> str | Path:
        """The name of one of its domains, or a folder of clean images elsewhere."""
        if domain.name != CLEAN:
            return self.named(domain.name)
        require(
            self.clean is not None,
            "This run needs the domain that the model was trained on. Name it as data.clean=NAME, "
            f"from: {some_of(self.available)}. Or give a folder of such images as data.clean=DIR.",
        )
        name = str(self.clean)
        folder = Path(name).expanduser().absolute()
        if name not in self.available and ("/" in name or folder.is_dir()):
            inside = folder.parent.resolve() == self.folder.resolve()
            return folder.name if inside and folder.name in self.available else folder
        return self.named(name)

    def _contents(self, place: str | Path) -> tuple[Path, Listing, Labels]:
        folder = place if isinstance(place, Path) else self._trees[place]
        if not (file := self._lists.get(str(place))):
            return folder, *images_in(self.files, folder)
        listing, labels = listed_in(self.files, folder, file, self.label_column, moved=True)
        if not any(labels.found):  # a list of paths alone leaves the labels to the folders
            labels = Labels(top_folders(listing), folder, True, assumptions=labels.assumptions)
        return folder, listing, labels

    def _class_names(self, needs: InputSpec) -> list[str]:
        """The same for every domain, whichever classes each has."""
        if self.num_classes:
            needs.require_classes(self.num_classes)
        if listed := self._listed_classes:
            if all(map(is_number, listed)) and not self.classes:
                numbers = [whole_number(name) or 0 for name in listed]
                low, high = min(numbers), max(numbers)
                require(
                    high + 1 == needs.classes or high < (self.num_classes or 0),
                    f"The list files number their classes {low} to {high}, but the model's are 0 "
                    f"to {needs.classes - 1}. Choose a model that was trained for these lists, or "
                    "give each output's number in the lists, one per line, as data.classes=FILE.",
                )
            return listed
        require(
            not self._folder_classes
            or not {name.lower() for name in self._folder_classes} <= NOT_CLASSES,
            f"The domains in {self.folder} hold splits, not classes: "
            f"{some_of(self._folder_classes)}. Choose one as data.split=NAME.",
        )
        return self._folder_classes

    @cached_property
    def _listed_classes(self) -> list[str]:
        if self.label_column == FOLDERS:
            return []
        lists = ((file, self._trees[name]) for name, file in self._lists.items())
        found = (self.files.labels(*each, self.label_column).found for each in lists)
        return sorted({name for names in found for name in names} - {""})

    @cached_property
    def _folder_classes(self) -> list[str]:
        return sorted({name for own in self.available for name in subfolders(self._trees[own])})

    @cached_property
    def _folders(self) -> dict[str, Path]:
        names = (name for name in subfolders(self.folder) if name not in RESERVED)
        folders = {n: self.folder / n for n in names if first_images(self.folder / n, 1)}
        require(
            folders,
            f"{self.folder} has no folders of images. Give the folder that holds "
            "DOMAIN/CLASS/ as data.root, and check that it is unpacked.",
        )
        return folders

    @cached_property
    def _trees(self) -> dict[str, Path]:
        """The folder that each domain's paths start from."""
        if self._lists or self.split in (None, FOLDERS):
            return self._folders
        inside = {name: folder / str(self.split) for name, folder in self._folders.items()}
        trees = {name: tree for name, tree in inside.items() if tree.is_dir()}
        require(
            trees,
            f"{self.root} has no list files such as {min(inside)}_{self.split}.txt. Give their "
            f"folder as data.lists=DIR, or set data.split={FOLDERS} to label by class folder.",
        )
        return trees

    @cached_property
    def _lists(self) -> dict[str, Path]:
        """Each domain's list file. All are of one kind, or their labels might disagree."""
        if self.split == FOLDERS:
            return {}
        homes = [self.lists] if self.lists else [self.root, self.folder]
        places = (home / place for home in homes for place in _LIST_PLACES)
        # Only .txt is taken unasked: a table named after a domain may hold anything.
        suffixes = _LIST_SUFFIXES if self.split or self.lists else _LIST_SUFFIXES[:1]
        kinds = ((suffix, place) for place in places for suffix in suffixes)
        files = [file for suffix, place in kinds for file in sorted(place.glob(f"[!.]*{suffix}"))]
        by_stem = {plain(file.stem): file for file in reversed(files)}
        for split in [self.split] if self.split else _USUAL_SPLITS:
            stems = {name: plain(name + split) for name in self._folders}
            if lists := {name: by_stem[stem] for name, stem in stems.items() if stem in by_stem}:
                return lists
        require(
            not self.lists,
            f"{self.lists} has no list files named after the domains, such as "
            f"{min(self._folders)}_{self.split or 'list'}.txt. Check data.lists and data.split.",
        )
        return {}

    def _choice_of_lists(self) -> list[str]:
        if self.split or not self._lists:
            return []
        others = [name for name in self._folders if name not in self._lists]
        return [
            f"Images and labels are taken from {some_of([f.name for f in self._lists.values()])}"
            + f", which leaves out {some_of(others)}" * bool(others)
            + f". Set data.split={FOLDERS} to label by class folder, or data.split=NAME to read "
            "DOMAIN_NAME.txt."
        ]
