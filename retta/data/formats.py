"""The binary formats in which data sets are published, and what to do with each."""

from pathlib import Path
from typing import NamedTuple

from retta.errors import InputError
from retta.system.files import is_file

_BY_HF = "Read it with data=hf data.root=PATH."
_BY_ARRAYS = "Read it with data=arrays data.root=FILE."
SAVE_AS_ARRAYS = (
    "Save the pixels with numpy.savez('set.npz', images=images, labels=labels), as uint8 of shape "
    "(images, height, width) or (images, height, width, 3), and run data=arrays data.root=set.npz."
)
WRITE_A_MANIFEST = (
    "Write a CSV file with the header 'path,label' and a row such as 'cats/1.jpg,cat' for each "
    "image, and run data=folder data.root=DIR data.manifest=FILE."
)
_AS_A_DATASET = "Or give torchvision's Dataset for it to retta.evaluate(data=...)."
_UNPACK = "Unpack it, and give the folder as data.root."


class Format(NamedTuple):
    name: str
    advice: str
    endings: tuple[str, ...]
    signature: bytes | None = None  # what such a file starts with


PARQUET = Format("a Parquet file", _BY_HF, (".parquet",), b"PAR1")
ARROW = Format("an Arrow file", _BY_HF, (".arrow", ".feather"), b"ARROW1")
WEBDATASET = Format(
    "a tar archive or WebDataset", f"{_BY_HF} If it is no WebDataset, unpack it.", (".tar",)
)
NPY = Format("a numpy array", _BY_ARRAYS, (".npy",), b"\x93NUMPY")
NPZ = Format("a file of numpy arrays", _BY_ARRAYS, (".npz",))
IDX = Format("an IDX file, as MNIST's", _BY_ARRAYS, ("ubyte", "ubyte.gz"), b"\0\0\x08")
PICKLE = Format("a Python pickle", _BY_ARRAYS, (".pkl", ".pickle"), b"\x80")
MATLAB = Format(
    "a MATLAB file",
    "SVHN's is read with data=arrays. Any other can be opened with scipy.io.loadmat. "
    f"{WRITE_A_MANIFEST} {_AS_A_DATASET}",
    (".mat",),
    b"MATLAB",
)
HUB_FORMATS = (PARQUET, ARROW, WEBDATASET)
ARRAY_FORMATS = (NPY, NPZ, IDX, PICKLE, MATLAB)
_FORMATS = (
    *HUB_FORMATS,
    *ARRAY_FORMATS,
    Format("an HDF5 file", f"Open it with h5py. {SAVE_AS_ARRAYS}", (".h5", ".hdf5"), b"\x89HDF"),
    Format("a file of torch.save", f"Open it with torch.load. {SAVE_AS_ARRAYS}", (".pt", ".pth")),
    Format("a file of raw bytes, as STL-10's", f"{SAVE_AS_ARRAYS} {_AS_A_DATASET}", (".bin",)),
    Format(
        "a TFRecord file", f"Open it with TensorFlow. {SAVE_AS_ARRAYS}", (".tfrecord", ".tfrecords")
    ),
    Format("an LMDB database", f"Export its images to class folders. {_AS_A_DATASET}", (".mdb",)),
    Format("an SQLite database", WRITE_A_MANIFEST, (".sqlite", ".db"), b"SQLite"),
    Format("an XML file", WRITE_A_MANIFEST, (".xml",)),
    Format("a workbook", "Save it as CSV.", (".xlsx", ".xls", ".ods"), b"\xd0\xcf\x11\xe0"),
    Format(
        "an archive", _UNPACK, (".zip", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
    ),
    Format("a workbook or a zip archive", "Save it as CSV, or unpack it.", (), b"PK\x03\x04"),
    Format("one image", "Give the folder that holds it.", (".jpg", ".jpeg", ".png")),
)


def format_of(path: Path) -> Format | None:
    """Return a file's format, by its name or else its first bytes. Text has None."""
    name = path.name.lower()
    if named := [known for known in _FORMATS if name.endswith(known.endings)]:
        return named[0]
    if not is_file(path):
        return None
    with path.open("rb") as file:
        start = file.read(512)
    signed = (known for known in _FORMATS if known.signature and start.startswith(known.signature))
    is_text = start[:4].isalnum() and b"\0" not in start  # such as PAR1/001.jpg
    return None if is_text else next(signed, None)


def wrong_format(path: Path, found: Format | None, wanted: str) -> InputError:
    if found is None:
        return InputError(f"{path} is not {wanted}. A manifest is read with data=folder.")
    return InputError(f"{path} is {found.name}, and not {wanted}. {found.advice}")
