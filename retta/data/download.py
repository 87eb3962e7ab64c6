"""Fetching the public data sets. The addresses and checksums are those their users publish."""

import hashlib
import math
import os
import shutil
import sys
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tqdm import tqdm

from retta.errors import InputError, first_line, require, require_choice
from retta.system.files import size_of
from retta.system.locks import claim
from retta.system.optional import import_optional


class Archive(NamedTuple):
    url: str
    checksum: str
    size: int  # bytes


class Release(NamedTuple):
    folder: str
    archives: dict[str, Archive]
    has_severities: bool = False  # then its archives hold <corruption>/<severity>/ and no folder


def _imagenet_c(name: str, md5: str, size: int) -> tuple[str, Archive]:
    return name, Archive(f"https://zenodo.org/record/2235448/files/{name}.tar", f"md5:{md5}", size)


def _single(folder: str, url: str, checksum: str, size: int) -> Release:
    return Release(folder, {folder: Archive(url, checksum, size)})


RELEASES = {
    "imagenet_c": Release(
        "ImageNet-C",
        dict(
            [
                _imagenet_c("noise", "e80562d7f6c3f8834afb1ecf27252745", 22_565_673_785),
                _imagenet_c("blur", "2d8e81fdd8e07fef67b9334fa635e45c", 7_112_704_951),
                _imagenet_c("weather", "33ffea4db4d93fe4a428c40a6ce0c25d", 12_797_438_995),
                _imagenet_c("digital", "89157860d7b10d5797849337ca2e5c03", 7_757_510_705),
                _imagenet_c("extra", "d492dfba5fc162d8ec2c3cd8ee672984", 15_789_490_144),
            ]
        ),
        has_severities=True,
    ),
    "imagenet_r": _single(
        "imagenet-r",
        "https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar",
        "sha256:18c6bf493b39a0d975d48e587437f562caab9c52ae6327dcfa9dd8eb54aa1b52",
        2_191_079_936,
    ),
    "imagenet_a": _single(
        "imagenet-a",
        "https://people.eecs.berkeley.edu/~hendrycks/imagenet-a.tar",
        "sha256:3bb3632277e6ba6392ea64c02ddbf4dd2266c9caffd6bc09c9656d28f012589e",
        687_552_512,
    ),
    "imagenet_v2": _single(
        "imagenetv2-matched-frequency-format-val",
        "https://huggingface.co/datasets/vaishaal/ImageNetV2/resolve/main/"
        "imagenetv2-matched-frequency.tar.gz",
        "sha256:f0c37fdf925916b19ea1323cd9a2208cdb6959ba2c32eef2a7fc393835c9ca7c",
        1_264_079_360,
    ),
    "cifar10_c": _single(
        "CIFAR-10-C",
        "https://zenodo.org/record/2535967/files/CIFAR-10-C.tar",
        "sha256:c72763e101c723b7c507b96205f7e938912a5d587376173b825850cf3cb876a7",
        2_918_471_680,
    ),
    "cifar100_c": _single(
        "CIFAR-100-C",
        "https://zenodo.org/record/3555552/files/CIFAR-100-C.tar",
        "md5:11f0ed0f1191edbf9fa23466ae6021d3",
        2_918_473_216,
    ),
}


def default_folder() -> Path:
    root = os.environ.get("RETTA_DATA")
    require(root, "Name the folder to download into, or set RETTA_DATA.")
    return Path(str(root)).expanduser()


def fetch_data_set(
    name: str,
    root: Path,
    severities: Sequence[int] = (5,),
    only: Sequence[str] | None = None,
    mirror: str | None = None,
    keep_archives: bool = False,
) -> Path:
    """Fetch what `root` lacks of a data set, and return its folder."""
    require_choice("data set to download", name, RELEASES)
    release = RELEASES[name]
    parts = only or [part for part in release.archives if part != "extra"]
    for part in parts:
        require_choice(f"archive of {name}", part, release.archives)
    work = root / ".downloads" / name
    work.mkdir(parents=True, exist_ok=True)
    levels = [str(severity) for severity in severities] if release.has_severities else ["all"]
    with claim(work / ".lock", wait=True):
        if not (root / release.folder).exists():
            for mark in work.glob("*.done"):
                mark.unlink()
        missing = {p: [n for n in levels if not (work / f"{p}-{n}.done").exists()] for p in parts}
        missing = {part: wanted for part, wanted in missing.items() if wanted}
        _require_space(release, missing, work, keep_archives)
        for part, wanted in missing.items():
            file = _retrieve(release.archives[part], work, mirror)
            _unpack(file, release, wanted, work / "unpacking", root / release.folder)
            for level in wanted:
                (work / f"{part}-{level}.done").touch()
            if not keep_archives:
                file.unlink()
    return root / release.folder


def _file_name(archive: Archive) -> str:
    return archive.url.rpartition("/")[2]


def _part_of(archive: Archive, work: Path) -> Path:
    return work / f"{_file_name(archive)}.part"


def _require_space(release: Release, missing: dict[str, list[str]], work: Path, keep: bool) -> None:
    archives = {part: release.archives[part] for part in missing}
    share = 0.3 if release.has_severities else 1.0  # the higher severities of noise are the largest
    unpacked = sum(a.size * min(1.1, 1.1 * share * len(missing[p])) for p, a in archives.items())
    absent = (a for a in archives.values() if not (work / _file_name(a)).exists())
    to_fetch = [a.size - max(size_of(_part_of(a, work)), 0) for a in absent]
    needed = unpacked + (sum(to_fetch) if keep else max(to_fetch, default=0))
    free = shutil.disk_usage(work).free
    require(
        needed <= free,
        f"This needs about {math.ceil(needed / 1e9)} GB in {work.parent.parent}, and "
        f"{free / 1e9:.1f} GB are free. Choose another folder, or free some space.",
    )


def _retrieve(archive: Archive, work: Path, mirror: str | None) -> Path:
    """Return the archive, fetched and verified. A part of it stays for the next command."""
    file, part = work / _file_name(archive), _part_of(archive, work)
    url = f"{mirror.rstrip('/')}/{file.name}" if mirror else archive.url
    if file.exists() and _is_sound(file, archive):
        return file
    import_optional("requests", "retta download")
    from retta.data.transfer import complete

    print(f"Fetching {url}", file=sys.stderr)
    try:
        complete(part, url)
    except OSError as error:
        raise InputError(
            f"Cannot fetch {url}: {first_line(error)}. Run this again to continue, give "
            f"--mirror URL, or put the archive at {file} yourself."
        ) from error
    if not _is_sound(part, archive):
        part.unlink()
        raise InputError(
            f"{url} does not have the published checksum, so it was discarded. "
            "Run this again, or give --mirror URL."
        )
    return part.replace(file)


def _is_sound(path: Path, archive: Archive) -> bool:
    algorithm, _, published = archive.checksum.partition(":")
    with path.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return found.hexdigest() == published


def _unpack(file: Path, release: Release, levels: Sequence[str], staging: Path, home: Path) -> None:
    """Unpack aside and then move whole files, so that no file in `home` is ever cut short."""
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        with tarfile.open(file, "r|*") as archive:
            for member in tqdm(archive, desc=file.name, unit=" files", disable=None):
                path = PurePosixPath(member.name)
                require(
                    not path.is_absolute()
                    and ".." not in path.parts
                    and (member.isfile() or member.isdir()),
                    f"{file} holds '{member.name}', which is a link or leads out of its folder. "
                    "Nothing of it was unpacked. Fetch it from another source.",
                )
                if member.isfile() and (
                    not release.has_severities or set(path.parts[1:2]) & {*levels}
                ):
                    _copy_out(archive, member, staging / path)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot unpack {file}: {first_line(error)}. Delete it and retry."
        ) from error
    top = staging / release.folder if (staging / release.folder).is_dir() else staging
    _merge(top, home)
    shutil.rmtree(staging, ignore_errors=True)


def _copy_out(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    """Write the bytes alone, with no owner or mode. Tarfile has no `filter` before 3.11.4."""
    content = archive.extractfile(member)
    assert content is not None
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)


def _merge(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        for child in source.iterdir():
            _merge(child, target / child.name)
    else:
        source.replace(target)
