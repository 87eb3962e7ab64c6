"""Manifests and reviews: every way of saving them reads alike, and nothing crashes a reader."""

import csv
import gzip
import io
import json
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retta.data.labels.class_list import class_list, read_class_table
from retta.data.labels.manifest import read_manifest
from retta.data.reviews import read_reviews, sample_reviews
from retta.errors import InputError
from retta.system.lines import read_lines
from tests.support import write_image, write_reviews

WORDS = st.text("abcéü 1,;'\"-", min_size=1, max_size=8).map(str.strip).filter(bool)
ENTRIES = st.lists(st.tuples(WORDS.map("cats/{}.jpg".format), WORDS), min_size=1, max_size=5)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
NEWLINES = st.sampled_from(["\n", "\r\n", "\r"])


def entries_in(file):
    manifest = read_manifest(file)
    return list(zip(manifest.paths, manifest.labels().found, strict=True))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("readers") / "file"


@given(ENTRIES, st.sampled_from(",;\t"), ENCODINGS, NEWLINES, st.sets(st.integers(0, 5)))
def test_manifests_as_spreadsheets_save_them(file, entries, delimiter, encoding, newline, quirks):
    titled, gaps, backslashes, swapped, quoted, indexed = (n in quirks for n in range(6))
    rows = [("File Name", " Label"), *((p.replace("/", "/\\"[backslashes]), c) for p, c in entries)]
    rows = [[*[n] * indexed, *(row[::-1] if swapped else row)] for n, row in enumerate(rows)]
    rows = [each for row in rows for each in [row, *[["", ""], []] * gaps]]
    text = io.StringIO()
    quoting = csv.QUOTE_ALL if quoted else csv.QUOTE_MINIMAL
    writer = csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting)
    writer.writerows([["My images, March", ""], []] * titled + rows)
    file.write_bytes(text.getvalue().encode(encoding))
    assert entries_in(file) == entries


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.jpg,cat\nb.jpg,None\n", [("a.jpg", "cat"), ("b.jpg", "None")]),
        ("Images\nsep=;\nfoto;class\na.jpg;007\n", [("a.jpg", "007")]),
        ("id,path\n1,a.jpg\n", [("a.jpg", "")]),
        ("x.dat,cat\nb.jpg,dog\n", [("x.dat", "cat"), ("b.jpg", "dog")]),
        ("n01/a b.JPEG\nn01/c.JPEG", [("n01/a b.JPEG", ""), ("n01/c.JPEG", "")]),
        (
            "Real World/a b.jpg 3\r\nx,y.PNG  10 \r\n",
            [("Real World/a b.jpg", "3"), ("x,y.PNG", "10")],
        ),
        ('path label\n\n"a b.jpg" big cat\nc.jpg', [("a b.jpg", "big cat"), ("c.jpg", "")]),
        ("From a.jpg on\npath,label\na.jpg,cat\n", [("a.jpg", "cat")]),
        ("a.jpg 2.jpg,cat\n", [("a.jpg 2.jpg", "cat")]),
    ],
)
def test_manifests_without_the_usual_header(file, text, expected):
    write_image(file.with_name("x.dat"))
    file.write_text(text)
    assert entries_in(file) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"a.jpg,cat,3\n", "which column"),
        (b"path,label\na,b.jpg,cat\n", "Line 2 .* more columns"),
        (b"path,label\n,cat\n", "Line 2 .* no path"),
        (b"path,label\n" + b"x" * 200_000, "Line 2 .* 100,000"),
        (b"path,label\na.jpg,cat\0\n", "Line 2 .* not text"),
        (b"PK\x03\x04", "workbook"),
        (b"", "lists no images"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unclear_manifests_are_refused(file, content, words):
    file.write_bytes(content)
    with pytest.raises(InputError, match=words):
        entries_in(file)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff\x1f")))
def test_unicode_is_never_taken_for_another_code_page(file, text):
    text = f"abcd{text}😊é\n"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        file.write_bytes(text.encode(encoding))
        assert "".join(read_lines(file)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_reviews_read_alike_wherever_the_start_of_their_file_ends(file, encoding):
    review = json.dumps({"rating": 5, "text": "😊" * 100}, ensure_ascii=False)
    for shift in range(4):
        file.write_bytes((" " * shift + f"{review}\n" * 200).encode(encoding))
        assert {review.text for review in read_reviews(file)} == {"😊" * 100}


def test_one_accent_far_down_a_windows_file(file):
    file.write_bytes(("a.jpg,cat\n" * 20_000 + "b.jpg,Käfer").encode("cp1252"))
    assert entries_in(file)[-1][1] == "Käfer"


PIECES = [b"path", b"a.jpg", b",", b";", b'"', b"\n", b"\r", b"\xff\xfe", b"\x1f\x8b", b"{", b"}"]
PIECES += [b"[", b'{"overall":', b'"text":', b"5", b"1e999", b"null", b"\\ud800", b"\0"]
PIECES += [b"]", b" ", b":", b"0", b"1", b"label", b'"a.jpg"']


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=4), max_size=25).map(b"".join))
def test_any_bytes_give_entries_or_a_message(file, content):
    file.write_bytes(content)
    with suppress(InputError):
        assert all(path for path, _ in entries_in(file))
    with suppress(InputError):
        assert len(class_list(read_class_table(file), 2).names) == 2
    with suppress(InputError):
        assert all(review.text.encode() and review.label in (0, 1) for review in read_reviews(file))


@given(
    st.lists(st.tuples(st.integers(1, 5), st.none() | st.text(max_size=20)), max_size=8),
    st.sampled_from([("overall", "reviewText"), ("rating", "text")]),
    st.sampled_from([int, float, str]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from([bytes, gzip.compress]),
    st.booleans(),
)
def test_reviews_in_every_layout(file, reviews, keys, number, encoding, newline, pack, escape):
    rows = [{keys[0]: number(s)} | ({} if t is None else {keys[1]: t}) for s, t in reviews]
    text = newline.join(json.dumps(row, ensure_ascii=escape) for row in rows)
    file.write_bytes(pack(text.encode(encoding)))
    expected = [(t.strip(), int(s > 3)) for s, t in reviews if t and t.strip() and s != 3]
    assert [review[1:] for review in read_reviews(file)] == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"overall": 5, "reviewText": "ok"}\n{"overall": 9}', "Line 2"),
        (b"[" + b"1," * 600_000, "1,000,000 characters"),
        (
            gzip.compress(b'{"overall": 5, "reviewText": "ok"}\n' * 999)[:-20],
            "fetch the file again",
        ),
    ],
    ids=["stars", "long", "cut"],
)
def test_bad_reviews_are_named(file, content, words):
    file.write_bytes(content)
    with pytest.raises(InputError, match=words):
        list(read_reviews(file))


def test_the_sample_spans_the_file_in_flat_memory_and_the_splits_are_apart(file):
    peaks = []
    for count in (2_000, 20_000):
        write_reviews(file, count)
        tracemalloc.start()
        sample = sample_reviews(file, "train", 200)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0] < file.stat().st_size
    assert 8_000 < sum(review.line for review in sample) / 200 < 12_000
    assert not set(sample) & set(sample_reviews(file, "validation", 2_000))
