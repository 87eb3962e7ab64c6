"""ImageNet's validation set and its variants R, A, V2 and Sketch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from retta.data.classes import imagenet_classes, imagenet_subset, wordnet_ids
from retta.data.domain import Domain
from retta.data.folder import images_in, unlabelled
from retta.data.images import typical_side
from retta.data.labelling import Labelled, labelled
from retta.data.listing import FileLists, Listing, some_images
from retta.data.manifests import Labels, read_manifest
from retta.data.samples import DataSet, InputSpec, Samples, corrupted
from retta.errors import InputError, first_line, some_of

_VALIDATION = ("val", "ILSVRC/Data/CLS-LOC/val", "ILSVRC2012_img_val")
_KAGGLE_LABELS = "LOC_val_solution.csv"
_DEVKIT = "ILSVRC2012_devkit_t12/data"


@dataclass
class ImageNet(DataSet):
    """Uncorrupted images of ImageNet's classes.

    Args:
        root: the folder of images, or one that holds it under one of the names in `folders`.
        images: how many the whole set has.
        subset: "imagenet_r" or "imagenet_a", to score on that set's 200 classes.
        list: paths in the folder of images, one per line, to use only those.
        partial: accept a copy with another number of images.
        clean: ImageNet's validation set, for EATA.
        classes: the model's 1,000 classes, if the folders are not named by id or by number.
    """

    files: FileLists
    root: Path | None
    images: int = 50_000
    folders: Sequence[str] = _VALIDATION
    subset: str | None = None
    list: Path | None = None
    partial: bool = False
    clean: Path | None = None
    classes: Path | None = None

    def __post_init__(self) -> None:
        self.outputs = imagenet_subset(self.subset) if self.subset else None

    @cached_property
    def folder(self) -> Path:
        if self.root is None:
            raise InputError(
                f"Give the place of {self._title} as data.root=PATH, or set RETTA_DATA to the "
                "folder that holds it."
            )
        return next(filter(Path.is_dir, (self.root / name for name in self.folders)), self.root)

    def check(self, domains: Sequence[Domain]) -> None:
        listing, _ = self._contents
        if not (self.partial or self.list):
            require_whole({self.folder: len(listing)}, self.images)

    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples:
        needs.require_classes(1000)
        listing, own = self._contents
        samples = self.files.samples(self.folder, listing, own, needs.images())
        samples = replace(samples, partial=len(samples) != self.images)
        return corrupted(samples, needs, domain, seed)

    def source(self, needs: InputSpec) -> Samples | None:
        return unlabelled(self.files, self._clean_folder, needs)

    def source_size(self) -> int:
        return len(self.files.images(self._clean_folder)) if self._clean_folder else 0

    def class_names(self) -> Sequence[str]:
        return self.files.classes(self.classes, 1000).names if self.classes else wordnet_ids()

    def image_side(self) -> int | None:
        return typical_side(some_images(self.folder, self._contents[0]))

    @property
    def _title(self) -> str:
        return "ImageNet's validation set" if self.folders == _VALIDATION else self.folders[0]

    @property
    def _clean_folder(self) -> Path | None:
        return self.clean and ImageNet(self.files, self.clean).folder

    @cached_property
    def _contents(self) -> tuple[Listing, Labelled]:
        listing, labels = images_in(self.files, self.folder, self.list)
        if not any(labels.found):
            labels = Labels(_flat_labels(self.folder, listing), self.folder, are_folders=False)
        return listing, imagenet_labelled(self.files, labels, self.classes, self.outputs)


def imagenet_labelled(
    files: FileLists, labels: Labels, classes: Path | None, outputs: Sequence[int] | None = None
) -> Labelled:
    every = files.classes(classes, 1000, set(labels.found)) if classes else imagenet_classes()
    own = labelled(
        labels, every._replace(classes=[every.classes[i] for i in outputs or range(1000)])
    )
    # A standard set's own order is no guess.
    return own if classes else own._replace(assumptions=labels.assumptions)


def require_whole(counts: Mapping[Path, int], expected: int) -> None:
    """`counts` has the number of images in each folder."""
    if not (wrong := [folder for folder, count in counts.items() if count != expected]):
        return
    first, *others = wrong
    names = some_of(["/".join(folder.parts[-2:]) for folder in others])
    alike = f" Nor are {names} whole." if others else ""
    raise InputError(
        f"{first} holds {counts[first]:,} images, not {expected:,}.{alike} Finish unpacking it, or "
        "set data.partial=true to run on what is there."
    )


def _flat_labels(folder: Path, listing: Listing) -> list[str]:
    """The WordNet ids of validation images that are not in class folders."""
    absolute = folder.absolute()
    for place in [absolute, *absolute.parents][:5]:
        for name, read in ((_KAGGLE_LABELS, _kaggle_labels), (_DEVKIT, _devkit_labels)):
            if (place / name).exists():
                try:
                    by_stem = read(place / name)
                    return [by_stem[Path(image).stem] for image in listing]
                except (LookupError, OSError, ValueError, AttributeError) as error:
                    raise InputError(
                        f"{place / name} does not label the images in {folder}: "
                        f"{first_line(error)} is missing or damaged. Fetch it again."
                    ) from error
    raise InputError(
        f"The images in {folder} have no labels. Sort them into folders named by WordNet id, or "
        f"put Kaggle's {_KAGGLE_LABELS} or the unpacked ILSVRC2012_devkit_t12 beside them. "
        "For another file of labels, use data=folder with data.manifest=FILE."
    )


def _kaggle_labels(path: Path) -> dict[str, str]:
    manifest = read_manifest(path)
    return dict(zip(manifest.paths, manifest.labels().found, strict=True))


def _devkit_labels(data: Path) -> dict[str, str]:
    """The devkit numbers the classes in an order of its own."""
    from scipy.io import loadmat

    synsets = loadmat(data / "meta.mat", squeeze_me=True)["synsets"]
    wnids = {int(row[0]): str(row[1]) for row in synsets if row[4] == 0}
    ids = (data / "ILSVRC2012_validation_ground_truth.txt").read_text().split()
    return {f"ILSVRC2012_val_{n:08d}": wnids[int(class_id)] for n, class_id in enumerate(ids, 1)}
