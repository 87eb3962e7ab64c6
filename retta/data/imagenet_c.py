"""ImageNet-C as released, and trees of the same layout made by `retta corrupt`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product, starmap
from pathlib import Path
from typing import Any

from retta.data.class_names import all_classes
from retta.data.classes import wordnet_ids
from retta.data.domain import ALL_CORRUPTIONS, CLEAN, Domain
from retta.data.folder import Folder, images_in, to_outputs
from retta.data.imagenet import ImageNet, imagenet_labelled, require_whole
from retta.data.images import typical_side
from retta.data.listing import FileLists, first_images, subfolders
from retta.data.samples import DataSet, InputSpec, Samples
from retta.errors import Complaints, InputError, require, some_of
from retta.system.files import read_json

MARKER = "generated.json"  # in the root of a tree that is not the released one
IMAGES = 50_000
_NAMES = ("ImageNet-C", "imagenet-c", "imagenet_c", "ImageNetC")
_ARCHIVES = ("noise", "blur", "weather", "digital", "extra")


@dataclass
class ImageNetC(DataSet):
    """Files at <corruption>/<severity>/<WordNet id>/, perhaps within a folder per archive.

    Args:
        root: that tree, or a folder that holds it under one of its usual names.
        list: paths under a severity folder, one per line, to use only those.
        partial: accept folders with any number of images.
        clean: the validation set, for EATA and for `corruption=none`.
        classes: the model's classes, for a tree of others than ImageNet's.
    """

    files: FileLists
    root: Path | None
    list: Path | None = None
    partial: bool = False
    clean: Path | None = None
    classes: Path | None = None

    def check(self, domains: Sequence[Domain]) -> None:
        wanted = [domain for domain in dict.fromkeys(domains) if domain.name != CLEAN]
        with Complaints() as complaints:
            complaints.passes(self._require_folders, wanted)
            complaints.passes(self._require_images, wanted)
            if any(domain.name == CLEAN for domain in domains):
                complaints.passes(lambda: self._clean_set.check([Domain(CLEAN)]))

    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples:
        if domain.name == CLEAN:
            samples = self._clean_set.open(needs, domain, seed)
            return replace(samples, partial=len(samples) != self._size)
        folder = self._folder(domain)
        listing, labels = images_in(self.files, folder, self.list)
        if self._is_imagenet:
            require(
                needs.classes == 1000,
                f"The data set has 1000 classes, but the model has {needs.classes}. Choose a model "
                "that was trained for this data, or list the model's classes in data.classes=FILE.",
            )
            own = imagenet_labelled(self.files, labels, None)
        else:
            own = to_outputs(self.files, labels, self.classes, needs.classes)
        samples = self.files.samples(folder, listing, own, needs.whole_images())
        return replace(samples, generated=bool(self._marker), partial=len(samples) != self._size)

    def source(self, needs: InputSpec) -> Samples | None:
        return ImageNet(self.files, None, clean=self.clean).source(needs)

    def source_size(self) -> int:
        return ImageNet(self.files, None, clean=self.clean).source_size()

    def class_names(self) -> Sequence[str]:
        if self.root is None or self._is_imagenet:
            return wordnet_ids()
        folders = map(self._folder, self._versions()[:1])
        labels = [images_in(self.files, folder, self.list)[1] for folder in folders]
        return all_classes(self.files, labels, self.classes)

    def image_side(self) -> int | None:
        return typical_side(first_images(self._tree))

    def _require_folders(self, wanted: Sequence[Domain]) -> None:
        if missing := [f"{d.name}/{d.severity}" for d in wanted if not self._folder(d).is_dir()]:
            tool = "corrupt" if self._marker else "download imagenet_c"
            raise InputError(
                f"{self._tree} lacks {some_of(missing)}. It holds: {some_of(self._contents())}. "
                f"Check data.root, choose another corruption= or severity=, or run `retta {tool}`."
            )

    def _require_images(self, wanted: Sequence[Domain]) -> None:
        """In those of the folders that are there."""
        counts = {}
        for folder in filter(Path.is_dir, map(self._folder, wanted)):
            listing, labels = images_in(self.files, folder, self.list)
            if self._is_imagenet:
                imagenet_labelled(self.files, labels, None)
            counts[folder] = len(listing)
        if not (self.partial or self.list):
            require_whole(counts, self._size)

    @cached_property
    def _tree(self) -> Path:
        if self.root is None:
            raise InputError(
                "Give the place of ImageNet-C as data.root=PATH, or keep it as "
                "$RETTA_DATA/ImageNet-C. `retta download imagenet_c` fetches it."
            )
        require(self.root.is_dir(), f"There is no folder {self.root}. Check data.root.")
        return next(filter(Path.is_dir, (self.root / name for name in _NAMES)), self.root)

    @cached_property
    def _marker(self) -> Any:
        return read_json(self._tree / MARKER)

    @property
    def _is_imagenet(self) -> bool:
        return not (self._marker or self.classes)

    @property
    def _size(self) -> int:
        return int(self._marker["images"]) if self._marker else IMAGES

    @cached_property
    def _clean_set(self) -> DataSet:
        if self.clean is None:
            raise InputError(
                "This run needs the clean images too. Give their folder as data.clean=DIR."
            )
        own = ImageNet(self.files, self.clean, self._size, list=self.list, partial=self.partial)
        if self._is_imagenet or not subfolders(own.folder):
            return own
        return Folder(self.files, own.folder, list=self.list, classes=self.classes)

    def _versions(self) -> Sequence[Domain]:
        versions = starmap(Domain, product(ALL_CORRUPTIONS, range(1, 6)))
        return [domain for domain in versions if self._folder(domain).is_dir()]

    def _contents(self) -> Sequence[str]:
        found = [f"{domain.name}/{domain.severity}" for domain in self._versions()]
        return found or sorted(path.name for path in self._tree.iterdir()) or ["nothing"]

    def _folder(self, domain: Domain) -> Path:
        own = Path(domain.name, str(domain.severity))
        places = [self._tree / group / own for group in ("", *_ARCHIVES)]
        return next(filter(Path.is_dir, places), places[0])
