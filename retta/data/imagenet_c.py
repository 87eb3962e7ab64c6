"""ImageNet-C as released, and other trees in its layout, such as those of `retta corrupt`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from retta.data.classes import wordnet_ids
from retta.data.dataset import Stored, StoredDataSet
from retta.data.domain import ALL_CORRUPTIONS, CLEAN, Domain
from retta.data.folder import images_in
from retta.data.imagenet import IMAGES, counted, require_whole, validation_images
from retta.data.listing import FileLists, first_folder, subfolders
from retta.data.samples import InputSpec, Samples
from retta.data.spelling import WORDNET_ID
from retta.errors import Complaints, InputError, require, some_of
from retta.system.files import read_json

MARKER = "generated.json"  # in the root of a tree that `retta corrupt` made
_TINY_CLASSES = 200  # Tiny-ImageNet-C's
_NAMES = ("ImageNet-C", "imagenet-c", "imagenet_c", "ImageNetC")
_ARCHIVES = ("noise", "blur", "weather", "digital", "extra")


@dataclass
class ImageNetC(StoredDataSet):
    """Files at CORRUPTION/SEVERITY/CLASS/. conf/data/imagenet_c.yaml explains the settings."""

    files: FileLists
    root: Path | None
    list: Path | None = None
    partial: bool = False
    clean: Path | None = None
    classes: Path | None = None
    is_corrupted = True

    @cached_property
    def held(self) -> Sequence[str]:
        is_there = self.root and self.root.is_dir()
        return [*dict.fromkeys(domain.name for domain in self._folders)] if is_there else ()

    def standard_classes(self) -> Sequence[str]:
        if self.held:
            classes = subfolders(next(iter(self._folders.values())))
            if (
                self._marker
                or len(classes) == _TINY_CLASSES
                or not any(map(WORDNET_ID.match, classes))
            ):
                return ()
        return wordnet_ids()

    def check(self, domains: Sequence[Domain]) -> None:
        with Complaints() as complaints:
            complaints.passes(self._require_folders, [d for d in domains if d.name != CLEAN])
            there = [d for d in domains if d.name == CLEAN or (self.held and d in self._folders)]
            super().check(there)
            if self._size and not (self.partial or self.list):
                require_whole(map(self.stored, there), self._size)

    def find(self, domain: Domain) -> Stored:
        if domain.name != CLEAN:
            self._require_folders([domain])
            stored = images_in(self.files, self._folders[domain], self.list, upright=False)
            return counted(replace(stored, are_cut=True, generated=bool(self._marker)), self._size)
        if self.clean is None:
            raise InputError("This run needs the clean images too. Give them as data.clean=DIR.")
        clean = validation_images(self.files, self.clean, self.list, bool(self._marker))
        return counted(clean, self._size)

    def find_clean(self) -> Stored | None:
        upright = bool(self._marker)  # as `retta corrupt` read them
        return validation_images(self.files, self.clean, None, upright) if self.clean else None

    def typical(self) -> Stored:
        return self.stored(next(iter(self._folders), Domain(ALL_CORRUPTIONS[0], 5)))

    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples:
        samples = super().open(needs, domain, seed)
        if needs.classes == 1000 and domain.name in ALL_CORRUPTIONS and not self._marker:
            return replace(samples, partial=len(samples) != IMAGES)
        return samples

    @cached_property
    def _size(self) -> int | None:
        """Return how many images each folder must have, if that is known."""
        if self._marker:
            return int(self._marker["images"])
        is_released = set(self.held) & set(ALL_CORRUPTIONS) and self.standard_classes()
        return IMAGES if is_released else None

    def _require_folders(self, wanted: Sequence[Domain]) -> None:
        absent = (domain for domain in dict.fromkeys(wanted) if domain not in self._folders)
        if missing := [f"{domain.name}/{domain.severity}" for domain in absent]:
            held = [f"{domain.name}/{domain.severity}" for domain in self._folders]
            held = held or sorted(path.name for path in self._tree.iterdir()) or ["nothing"]
            tool = "corrupt" if self._marker else "download imagenet_c"
            raise InputError(
                f"{self._tree} lacks {some_of(missing)}. It holds: {some_of(held)}. "
                f"Check data.root, choose another corruption= or severity=, or run `retta {tool}`."
            )

    @cached_property
    def _tree(self) -> Path:
        if self.root is None:
            raise InputError(
                "Give the place of ImageNet-C as data.root=PATH, or keep it as "
                "$RETTA_DATA/ImageNet-C. `retta download imagenet_c` fetches it."
            )
        require(self.root.is_dir(), f"There is no folder {self.root}. Check data.root.")
        return first_folder(self.root, _NAMES)

    @cached_property
    def _folders(self) -> dict[Domain, Path]:
        """Find each corruption's folder at each severity, directly or within an archive's."""
        groups = filter(Path.is_dir, (self._tree / group for group in (*_ARCHIVES, "")))
        places = {name: group / name for group in groups for name in subfolders(group)}
        names = [*(name for name in ALL_CORRUPTIONS if name in places), *sorted(places)]
        folders = {Domain(n, level): places[n] / str(level) for n in names for level in range(1, 6)}
        return {domain: folder for domain, folder in folders.items() if folder.is_dir()}

    @cached_property
    def _marker(self) -> Any:
        return read_json(self._tree / MARKER) if self.held else None
