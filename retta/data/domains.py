"""A folder per domain, as PACS, Office-Home and DomainNet come."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from retta.data.dataset import Stored, StoredDataSet
from retta.data.domain import ALL, CLEAN, Domain
from retta.data.folder import images_in, listed_in, top_folders
from retta.data.images import sizes_of, typical_side
from retta.data.labels.entries import FOLDERS
from retta.data.labels.manifest import Manifest
from retta.data.labels.matching import all_classes, classes_in
from retta.data.listing import FileLists, first_folder, first_images, subfolders
from retta.data.samples import InputSpec, Samples
from retta.data.spelling import alphanumeric, whole_number
from retta.errors import require, require_count, some_of

_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl")
_USUAL_SPLITS = ("list", "", "test")  # clipart_list.txt, Art.txt, clipart_test.txt
_LIST_PLACES = ("", "splits", "image_list", "domainnet126_lists")


@dataclass
class Domains(StoredDataSet):
    """Images at <domain>/<class>/. conf/data/domains.yaml explains the settings."""

    files: FileLists
    root: Path
    folders: Sequence[str] = ()  # where in `root` the domains may lie
    split: str | None = None
    lists: Path | None = None
    classes: Path | None = None
    num_classes: int | None = None
    sizes: Mapping[str, int] | None = None  # of each domain, if this is a standard set
    clean: str | int | None = None  # a domain may be named 2019
    label_column: str | int | None = None
    natural = True

    def __post_init__(self) -> None:
        self.folder = first_folder(self.root, self.folders)
        if self.num_classes is not None:
            require_count("data.num_classes", self.num_classes)

    @cached_property
    def held(self) -> Sequence[str]:
        return list(self._lists or self._trees)

    def find(self, domain: Domain) -> Stored:
        require(
            self._lists or self.label_column is None,
            "data.label_column has no effect without list files. Leave the setting out.",
        )
        stored = self._images(place := self._place(domain))
        every = self._listed_classes or self._folder_classes
        labels = replace(stored.labels.noting(*self._choice_of_lists()), every=every)
        sizes = {alphanumeric(name): size for name, size in (self.sizes or {}).items()}
        is_whole = sizes.get(alphanumeric(str(place))) in (None, len(stored.names))
        return replace(stored, labels=labels, partial=not is_whole)

    def find_clean(self) -> Stored:
        return self.stored(Domain(CLEAN))

    def check(self, domains: Sequence[Domain]) -> None:
        super().check(domains)
        for labels in (self.stored(domain).labels for domain in dict.fromkeys(domains)):
            if not any(labels.found):
                warnings.warn(
                    f"{labels.where} has no class folders or labels, so it gets no accuracy. "
                    "Labelled images lie at data.root/DOMAIN/CLASS/.",
                    stacklevel=1,
                )

    def samples(self, stored: Stored, needs: InputSpec) -> Samples:
        numbers = [n for name in self._listed_classes if (n := whole_number(name)) is not None]
        if len(numbers) == len(self._listed_classes) > 0 and not self.classes:
            require(
                max(numbers) + 1 == needs.classes or max(numbers) < (self.num_classes or 0),
                f"The list files number their classes {min(numbers)} to {max(numbers)}, but the "
                f"model's are 0 to {needs.classes - 1}. Choose a model that was trained for these "
                "lists, or give each output's number in them, one per line, as data.classes=FILE.",
            )
        return super().samples(stored, needs)

    def source(self, needs: InputSpec) -> Samples | None:
        is_elsewhere = isinstance(self._place(Domain(CLEAN)), Path)
        return super().source(needs) if is_elsewhere else self.labelled_source(needs)

    def typical(self) -> Stored:
        return self.stored(Domain(self.held[0]))

    def class_names(self) -> Sequence[str]:
        if self.classes or not self._listed_classes:
            return super().class_names()
        return all_classes([self.stored(Domain(name)).labels for name in self.held])

    def image_side(self) -> int | None:
        paths = (path for tree in self._trees.values() for path in first_images(tree))
        return typical_side(sizes_of(paths))

    def _place(self, domain: Domain) -> str | Path:
        """Return the name of one of its domains, or a folder of clean images elsewhere."""
        if domain.name != CLEAN:
            return self.named(domain.name)
        require(
            self.clean is not None,
            "This run needs the domain that the model was trained on. Name it as data.clean=NAME, "
            f"from: {some_of(self.held)}. Or give a folder of such images as data.clean=DIR.",
        )
        name = str(self.clean)
        folder = Path(name).expanduser().absolute()
        if name not in self.held and ("/" in name or folder.is_dir()):
            inside = folder.parent.resolve() == self.folder.resolve()
            return folder.name if inside and folder.name in self.held else folder
        return self.named(name)

    def _images(self, place: str | Path) -> Stored:
        folder = place if isinstance(place, Path) else self._trees[place]
        upright = self.sizes is None  # the papers on the standard sets ignore EXIF's rotation
        if isinstance(place, Path) or place not in self._lists:
            return images_in(self.files, folder, upright=upright)
        manifest, column = self._manifest(place), self.label_column
        stored = listed_in(self.files, folder, manifest, column, upright=upright, moved=True)
        if any(stored.labels.found):
            return stored
        # A list of paths alone leaves the labels to the folders.
        found, notes = top_folders(stored.names), manifest.assumptions
        return stored.with_labels(found=found, where=folder, are_folders=True, assumptions=notes)

    def _manifest(self, name: str) -> Manifest:
        """Read a domain's list. One that is named after a split holds only that."""
        return self.files.manifest(self._lists[name], self._folders[name], self.split and "all")

    @cached_property
    def _listed_classes(self) -> list[str]:
        if self.label_column == FOLDERS:
            return []
        manifests = map(self._manifest, self._lists)
        return sorted(classes_in(*(manifest.labels(self.label_column) for manifest in manifests)))

    @cached_property
    def _folder_classes(self) -> list[str]:
        return sorted({name for each in self.held for name in subfolders(self._trees[each])})

    @cached_property
    def _folders(self) -> dict[str, Path]:
        names = (name for name in subfolders(self.folder) if name not in (ALL, CLEAN))
        folders = {n: self.folder / n for n in names if first_images(self.folder / n, 1)}
        require(
            folders,
            f"{self.folder} has no folders of images. Give the folder that holds "
            "DOMAIN/CLASS/ as data.root, and check that it is unpacked.",
        )
        return folders

    @cached_property
    def _trees(self) -> dict[str, Path]:
        """Find the folder that each domain's paths start from."""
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
        """Find each domain's list file. All are of one kind, or their labels might disagree."""
        if self.split == FOLDERS:
            return {}
        homes = [self.lists] if self.lists else [self.root, self.folder]
        places = (home / place for home in homes for place in _LIST_PLACES)
        # Only .txt is taken unasked: a table named after a domain may hold anything.
        suffixes = _LIST_SUFFIXES if self.split or self.lists else _LIST_SUFFIXES[:1]
        kinds = ((suffix, place) for place in places for suffix in suffixes)
        files = [file for suffix, place in kinds for file in sorted(place.glob(f"[!.]*{suffix}"))]
        by_stem = {alphanumeric(file.stem): file for file in reversed(files)}
        for split in [self.split] if self.split else _USUAL_SPLITS:
            stems = {name: alphanumeric(name + split) for name in self._folders}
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
        files = some_of([file.name for file in self._lists.values()])
        left_out = f", which leaves out {some_of(others)}" if others else ""
        return [
            f"Images and labels are taken from {files}{left_out}. Set data.split={FOLDERS} to "
            "label by class folder, or data.split=NAME to read DOMAIN_NAME.txt."
        ]
