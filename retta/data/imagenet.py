"""ImageNet's validation set and its variants R, A, V2 and Sketch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from retta.data.classes import imagenet_subset, wordnet_ids
from retta.data.dataset import Stored, StoredDataSet
from retta.data.domain import Domain
from retta.data.folder import images_in
from retta.data.labels.entries import Labels
from retta.data.labels.manifest import read_manifest
from retta.data.listing import FileLists, first_folder
from retta.errors import InputError, first_line, require, some_of

IMAGES = 50_000
_VALIDATION = ("val", "ILSVRC/Data/CLS-LOC/val", "ILSVRC2012_img_val")
_KAGGLE_LABELS = "LOC_val_solution.csv"
_DEVKIT = "ILSVRC2012_devkit_t12/data"


@dataclass
class ImageNet(StoredDataSet):
    """Uncorrupted images of ImageNet's classes. conf/data/imagenet.yaml explains the settings."""

    files: FileLists
    root: Path | None
    images: int = IMAGES  # in the whole set
    folders: Sequence[str] = _VALIDATION  # where in `root` they may lie
    subset: str | None = None  # "imagenet_r" or "imagenet_a", to score on its 200 classes
    list: Path | None = None
    partial: bool = False
    clean: Path | None = None
    classes: Path | None = None

    def __post_init__(self) -> None:
        self.num_classes = 1000
        self.outputs = imagenet_subset(self.subset) if self.subset else None

    def standard_classes(self) -> Sequence[str]:
        return wordnet_ids()

    def find(self, domain: Domain) -> Stored:
        if self.root is None:
            title = "ImageNet's validation set" if self.folders == _VALIDATION else self.folders[0]
            raise InputError(
                f"Give the place of {title} as data.root=PATH, or set RETTA_DATA to the folder "
                "that holds it."
            )
        stored = validation_images(self.files, first_folder(self.root, self.folders), self.list)
        require(
            any(stored.labels.found),
            f"The images in {stored.labels.where} have no labels. Sort them into folders named by "
            f"WordNet id, or put Kaggle's {_KAGGLE_LABELS} or the unpacked ILSVRC2012_devkit_t12 "
            "beside them. For another file of labels, use data=folder with data.manifest=FILE.",
        )
        if not (self.partial or self.list):
            require_whole([stored], self.images)
        return counted(stored, self.images)

    def find_clean(self) -> Stored | None:
        return validation_images(self.files, self.clean) if self.clean else None


def validation_images(
    files: FileLists, root: Path, subset: Path | None = None, upright: bool = False
) -> Stored:
    """Find images in class folders, or else labelled by the files published with ImageNet."""
    stored = images_in(files, folder := first_folder(root, _VALIDATION), subset, upright=upright)
    for place in [] if any(stored.labels.found) else [folder, *folder.absolute().parents][:5]:
        for name, read in ((_KAGGLE_LABELS, _kaggle_labels), (_DEVKIT, _devkit_labels)):
            if (place / name).exists():
                try:
                    by_stem = read(place / name)
                    found = [by_stem[Path(image).stem] for image in stored.names]
                except (LookupError, OSError, ValueError, AttributeError) as error:
                    raise InputError(
                        f"{place / name} does not label the images in {folder}: "
                        f"{first_line(error)} is missing or damaged. Fetch it again."
                    ) from error
                return replace(stored, labels=Labels(found, folder))
    return stored


def counted(stored: Stored, expected: int | None) -> Stored:
    return replace(stored, partial=expected not in (None, len(stored.names)))


def require_whole(folders: Iterable[Stored], expected: int) -> None:
    """Refuse the folders whose count of images is not the `expected` one."""
    wrong = {each.labels.where: len(each.names) for each in folders if len(each.names) != expected}
    if not wrong:
        return
    first, *others = wrong
    names = some_of(["/".join(folder.parts[-2:]) for folder in others])
    alike = f" Nor are {names} whole." if others else ""
    raise InputError(
        f"{first} holds {wrong[first]:,} images, not {expected:,}.{alike} Finish unpacking it, or "
        "set data.partial=true to run on what is there."
    )


def _kaggle_labels(path: Path) -> dict[str, str]:
    manifest = read_manifest(path)
    return dict(zip(manifest.paths, manifest.labels().found, strict=True))


def _devkit_labels(data: Path) -> dict[str, str]:
    """Translate the devkit's numbers, which are in an order of its own, to WordNet ids."""
    from scipy.io import loadmat

    synsets = loadmat(data / "meta.mat", squeeze_me=True)["synsets"]
    wnids = {int(row[0]): str(row[1]) for row in synsets if row[4] == 0}
    ids = (data / "ILSVRC2012_validation_ground_truth.txt").read_text().split()
    return {f"ILSVRC2012_val_{n:08d}": wnids[int(class_id)] for n, class_id in enumerate(ids, 1)}
