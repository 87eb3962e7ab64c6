import numpy as np
import pytest
import torchvision.transforms as T
from PIL import Image

from retta.data.images import Crop, DamagedImage, read_image
from retta.data.listing import FileLists
from tests.support import write_classes, write_image

GREY = np.random.default_rng(0).integers(256, size=(20, 30), dtype=np.uint8)
CLEAN = Image.fromarray(GREY).convert("RGB")
FORMS = {
    "grey": (Image.fromarray(GREY), "PNG"),
    "grey with alpha": (CLEAN.convert("LA"), "PNG"),
    "rgba": (CLEAN.convert("RGBA"), "PNG"),
    "palette": (Image.fromarray(GREY).convert("P"), "GIF"),
    "cmyk": (CLEAN.convert("CMYK"), "TIFF"),
    "16-bit png": (Image.fromarray(GREY.astype(np.uint16) * 257), "PNG"),
    "16-bit tiff": (Image.fromarray(GREY.astype(np.uint16) * 257), "TIFF"),
    "float": (Image.fromarray(GREY.astype(np.float32) / 255), "TIFF"),
    "bmp": (CLEAN, "BMP"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_picture_reads_alike_whatever_its_suffix(tmp_path, form):
    image, file_format = FORMS[form]
    image.save(tmp_path / "größe 1.JPG", file_format)
    assert read_image(tmp_path / "größe 1.JPG").tobytes() == CLEAN.tobytes()


@pytest.mark.parametrize("keep", [0, 10, 0.5])
def test_a_cut_file_is_named(tmp_path, keep):
    write_image(path := tmp_path / "cut.jpg", size=(100, 100))
    content = path.read_bytes()
    path.write_bytes(content[: int(keep * len(content)) if keep < 1 else keep])
    with pytest.raises(DamagedImage, match=r"cut\.jpg"):
        read_image(path)


@pytest.mark.parametrize("size", [(9000, 8000), (20_000, 20_000), (1000, 2)])
def test_oversized_images_are_refused_before_decoding(tmp_path, size):
    (tmp_path / "huge.ppm").write_bytes(b"P5 %d %d 255\n" % size)  # a header and no pixels
    with pytest.raises(DamagedImage, match="64,000,000 pixels"):
        read_image(tmp_path / "huge.ppm")


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (100, 131)])
def test_the_crop_is_torchvisions(size):
    image = CLEAN.resize(size)
    assert Crop()(image).tobytes() == T.CenterCrop(224)(T.Resize(256)(image)).tobytes()


def test_an_image_of_the_models_size_is_not_resized_again():
    image = CLEAN.resize((224, 224))
    assert Crop()(image).tobytes() == image.tobytes()


def test_junk_is_passed_over_and_links_are_followed(tmp_path):
    root = write_classes(tmp_path / "root", ["a", "b"])
    expected = dict(FileLists().images(root))
    for junk in (".ipynb_checkpoints/x.jpg", "__MACOSX/a/x.jpg", "a/@eaDir/x.jpg", "a/._0_0.JPEG"):
        write_image(root / junk)
    (root / "lost+found").mkdir()
    (root / "a" / "Thumbs.db").write_bytes(b"\xd0\xcf")
    (root / "README.txt").write_text("notes")
    (root / "b").rename(tmp_path / "elsewhere")
    (root / "b").symlink_to(tmp_path / "elsewhere")
    (root / "a" / "loop").symlink_to(root)
    assert FileLists().images(root) == expected


def test_images_without_a_known_suffix_are_found_by_content(tmp_path):
    write_image(tmp_path / "photo")
    write_image(tmp_path / "scan.dat")
    assert list(FileLists().images(tmp_path)) == ["photo", "scan.dat"]


def test_jobs_read_the_saved_list_instead_of_scanning(tmp_path):
    root, first = write_classes(tmp_path / "root"), FileLists()
    listing = first.images(root)
    first.save(tmp_path / "cache")
    write_image(root / "later.jpg")
    assert FileLists(saved=tmp_path / "cache").images(root) == listing != FileLists().images(root)
