"""The user's own images: class folders, a manifest, or no labels at all."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from retta.data.class_names import all_classes
from retta.data.classes import infer_classes
from retta.data.domain import Domain
from retta.data.images import Crop, typical_side
from retta.data.labelling import Labelled, labelled, no_labels
from retta.data.listing import FileLists, Listing, some_images
from retta.data.manifests import FOLDERS, WITHOUT_LABELS, Labels
from retta.data.samples import DataSet, InputSpec, Samples, corrupted
from retta.data.spelling import composed
from retta.errors import InputError, require


@dataclass
class Folder(DataSet):
    """Images under `root`, labelled by their top folder or by a manifest.

    Args:
        root: the folder, or a manifest that lies in it.
        manifest: a table of paths and labels: CSV, a space-separated list, or JSON.
        list: paths under `root`, one per line, to use a subset.
        classes: the model's classes, in the order of its outputs.
        labelled: whether to read labels at all.
        clean: a folder of images like the training data, for EATA.
        label_column: the manifest's, by its head or its number from 1; or "folders".
    """

    files: FileLists
    root: Path
    manifest: Path | None = None
    list: Path | None = None
    classes: Path | None = None
    labelled: bool = True
    clean: Path | None = None
    label_column: str | int | None = None

    def __post_init__(self) -> None:
        if self.root.is_file():
            self.root, self.manifest = self.root.parent, self.root
        elif self.manifest and not self.manifest.exists():
            self.manifest = _under(self.root, self.manifest)
        require(not (self.manifest and self.list), "Give a manifest or data.list, not both.")
        require(
            self.manifest or self.label_column is None or not self.root.exists(),
            "data.label_column has no effect without a manifest. Give one as data.manifest=FILE, "
            "or leave the setting out.",
        )

    def check(self, domains: Sequence[Domain]) -> None:
        require_all_or_none(*self._contents)
        if self.classes:
            self.files.class_table(self.classes)

    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples:
        listing, labels = self._contents
        own = to_outputs(self.files, labels, self.classes, needs.classes)
        clean = self.files.samples(self.root, listing, own, needs.images())
        return corrupted(clean, needs, domain, seed)

    def source(self, needs: InputSpec) -> Samples | None:
        return unlabelled(self.files, self.clean, needs)

    def source_size(self) -> int:
        return len(self.files.images(self.clean)) if self.clean else 0

    def class_names(self) -> Sequence[str]:
        return all_classes(self.files, [self._contents[1]], self.classes)

    def image_side(self) -> int | None:
        return typical_side(some_images(self.root, self._contents[0]))

    @cached_property
    def _contents(self) -> tuple[Listing, Labels]:
        if self.manifest and self.labelled:
            listing, labels = listed_in(self.files, self.root, self.manifest, self.label_column)
            advice = (
                f"{self.manifest.name} gives no labels. data.label_column={FOLDERS} takes each "
                "image's folder for its class."
            )
            return listing, labels if any(labels.found) else labels._replace(assumptions=[advice])
        listing, labels = images_in(self.files, self.root, self.manifest or self.list)
        return listing, labels if self.labelled else Labels([""] * len(listing), self.root, False)


def images_in(files: FileLists, folder: Path, subset: Path | None = None) -> tuple[Listing, Labels]:
    """All images, or those that a file lists, labelled by their top folder."""
    listing = files.listed(folder, subset) if subset else files.images(folder)
    found = top_folders(listing)
    notes = _how_found(files, folder, subset, listing) if subset else []
    if subset and files.manifest(subset, folder).has_other_columns():
        notes.append(f"Only the paths in {subset.name} are read, as data.list gives no labels.")
    if not any(found):
        notes.append("The images lie in no class folders, so they have no labels.")
    return listing, Labels(found, folder, True, assumptions=notes)


def listed_in(
    files: FileLists, folder: Path, manifest: Path, column: str | int | None, moved: bool = False
) -> tuple[Listing, Labels]:
    """The images that a manifest lists, with its labels."""
    listing = files.listed(folder, manifest, moved)
    if column == FOLDERS:
        labels = Labels([PurePosixPath(name).parent.name for name in listing], manifest, True)
    else:
        labels = files.labels(manifest, folder, column)
    notes = _how_found(files, folder, manifest, listing)
    return listing, labels._replace(assumptions=[*notes, *labels.assumptions])


def top_folders(listing: Listing) -> list[str]:
    return [name.partition("/")[0] if "/" in name else "" for name in listing]


def to_outputs(
    files: FileLists, labels: Labels, classes: Path | None, count: int, every: Collection[str] = ()
) -> Labelled:
    """By the class list if there is one, or else by the names of `every` class in the data."""
    names = {*every, *labels.found} - {""}
    listed = files.classes(classes, count, names) if classes else None
    if not any(labels.found):
        return no_labels(len(labels.found), listed, *labels.assumptions)
    return labelled(labels, listed or infer_classes(every or names, count), every)


def require_all_or_none(listing: Listing, labels: Labels) -> None:
    if any(labels.found) and not all(labels.found):
        raise InputError(
            f"'{[*listing][labels.found.index('')]}' in {labels.where} has no class, while other "
            f"images have one. Label it, or remove it. {WITHOUT_LABELS}"
        )


def unlabelled(files: FileLists, folder: Path | None, needs: InputSpec) -> Samples | None:
    return None if folder is None else unlabelled_in(files, folder, needs.images())


def unlabelled_in(files: FileLists, folder: Path, crop: Crop) -> Samples:
    listing = files.images(folder)
    return files.samples(folder, listing, no_labels(len(listing)), crop)


def _how_found(files: FileLists, folder: Path, path: Path, listing: Listing) -> list[str]:
    manifest, found = files.manifest(path, folder), next(iter(listing))
    written = PurePosixPath(composed(manifest.paths[0])).as_posix()
    moved = f"'{written}' in {path.name} is taken to be {folder.name}/{found}, and the rest alike."
    is_plain = composed((folder / found).as_posix()).endswith("/" + written.lstrip("/"))
    is_plain = is_plain and len(written) >= len(composed(found))
    return [*manifest.assumptions, *[moved] * (not is_plain)]


def _under(root: Path, missing: Path) -> Path:
    """The runner has made the path absolute, but it may be meant to start from `root`."""
    typed = missing.relative_to(Path.cwd()) if missing.is_relative_to(Path.cwd()) else missing
    return root / typed if (root / typed).exists() else missing
