"""Manifests and class lists as the field's tools write them, and advice that works if followed."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from timm.data import ImageNetInfo
from torchvision.datasets import ImageFolder

from retta.data.arrays import CifarC, Pocket
from retta.data.domains import Domains
from retta.data.folder import Folder
from retta.data.generate import write_corrupted_tree
from retta.data.imagenet import ImageNet
from retta.data.imagenet_c import ImageNetC
from retta.data.images import Crop
from retta.data.listing import FileLists
from retta.data.samples import UNLABELLED, InputSpec
from retta.data.torch_datasets import TorchDatasets
from tests.data.support import opened, refusal
from tests.support import WNIDS, records_in, write_classes, write_garments, write_image

# The model's order is not the sorted one, so a label that comes of sorting shows.
CLASSES = ["owl", "big cat", "dog"]
PATHS = ["dog/a 1.jpg", "owl/b.jpg", "big cat/c.png", "dog/d.jpg"]
LABELS = [2, 0, 1, 2]
FRAME = pd.DataFrame({"path": PATHS, "label": LABELS})
NAMES = [CLASSES[label] for label in LABELS]
ROWS = list(zip(PATHS, LABELS, strict=True))


@pytest.fixture
def root(tmp_path):
    for path in PATHS:
        write_image(tmp_path / "clipart" / path, size=(8, 8))
    return tmp_path / "clipart"


def folder(root, count=3, **options):
    return opened(Folder(FileLists(), root, **options), count)


def saved(root, text, name="list.txt"):
    (path := root.parent / name).write_text(text)
    return path


def lines(template, head=""):
    rows = enumerate(zip(PATHS, LABELS, NAMES, strict=True))
    made = (
        template.format(n=n, path=path, stem=path[:-4], file=path.split("/")[1], y=y, name=name)
        for n, (path, y, name) in rows
    )
    return "\n".join([head, *made] if head else made) + "\n"


MANIFESTS = {
    "domainnet.txt": lines("clipart/{path} {y}"),
    "absolute.txt": lines("/home/x/clipart/{path}\t{y}"),
    "renamed_root.txt": lines("C:/My Data/copy/{path} {y}").replace("/", "\\"),
    "dotted.txt": lines("./{path}   {y}", "path label"),
    "label_first.txt": lines("{y} {path}"),
    "counted.txt": lines("{n} {path} {y}"),
    "with_names.txt": lines("{path},{y},{name}"),
    "three_heads.txt": lines("{path} test {y}", "path split label"),
    "commented.txt": lines("{path} {y}\n# a remark on b.jpg 1", "# made by hand"),
    "floats.csv": lines("{path};{y},0"),
    "savetxt.txt": lines("{path} {y}.000000000000000000e+00"),
    "kaggle.csv": lines("{file},{y}", "image_id,label"),
    "no_suffix.csv": lines("{stem},{y}", "id,label"),
    "no_suffix.txt": lines("{stem} {y}"),
    "name_and_id.csv": lines("{path},{name},{y}", "file,class_name,class_id"),
    "joined.csv": FRAME[:2].to_csv(index=False) + FRAME[2:].to_csv(index=False),
    "indexed.csv": FRAME.set_axis([7, 3, 9, 1]).to_csv(),
    "indexed_bare.csv": FRAME.to_csv(header=False),
    "unnamed.csv": pd.DataFrame(ROWS, index=[7, 3, 9, 1]).to_csv(),
    "folds.tsv": FRAME.assign(fold=[0, 1, 2, 0]).to_csv(sep="\t"),
    "metadata.jsonl": FRAME.to_json(orient="records", lines=True),
    **{
        f"{orient}.json": FRAME.to_json(orient=orient)
        for orient in ("records", "columns", "index", "split", "values", "table")
    },
    "lists.json": json.dumps(FRAME.to_dict("list")),
    "mapping.json": json.dumps(dict(ROWS), indent=1),
    "stylegan.json": json.dumps({"labels": ROWS}),
    "coop.json": json.dumps({"train": [], "test": list(zip(PATHS, LABELS, NAMES, strict=True))}),
    "mmpretrain.json": json.dumps(
        {"metainfo": {}, "data_list": [{"img_path": p, "gt_label": y} for p, y in ROWS]}
    ),
}


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifests_as_tools_write_them(root, name):
    samples = folder(root, manifest=saved(root, MANIFESTS[name], name))
    assert (samples.names, samples.labels.tolist()) == (PATHS, LABELS)


def test_a_json_manifest_may_be_one_long_line(root):
    rows = [{"file_name": path, "label": y, "note": "x" * 50_000} for path, y in ROWS]
    assert folder(root, manifest=saved(root, json.dumps(rows), "a.json")).labels.tolist() == LABELS


@pytest.mark.parametrize(
    "text",
    [
        lines("{path},{n}", "path,fold"),
        lines("{path} {n}", "path fold"),
        lines("{path};{n}", "foto;klasse"),
        lines("{n},{path}"),
        lines("{path} {n} 0"),
        json.dumps([{"path": path, "fold": n} for n, path in enumerate(PATHS)]),
    ],
    ids=range(6),
)
def test_a_column_is_a_label_only_if_its_header_or_the_user_says_so(root, text):
    manifest = saved(root, text)
    message = refusal(folder, root, 4, manifest=manifest)
    number = int(re.search(r"data\.label_column=N, from: (\d) \(", message)[1])
    assert folder(root, 4, manifest=manifest, label_column=number).labels.tolist() == [0, 1, 2, 3]
    assert "data.label_column=folders" in message and "data.labelled=false" in message
    assert folder(root, manifest=manifest, label_column="folders").labels.tolist() == [1, 2, 0, 1]
    assert set(folder(root, manifest=manifest, labelled=False).labels) == {UNLABELLED}
    assert len(folder(root, list=manifest)) == 4


def test_the_label_column_by_name_also_in_list_files(root):
    manifest = saved(root, lines("{path},0,{y}", "path,label,Fine Grade"), "clipart_test.csv")
    assert folder(root, manifest=manifest, label_column="fine_grade").labels.tolist() == LABELS
    data = Domains(FileLists(), root.parent, split="test", label_column="Fine Grade")
    assert opened(data, domain="clipart").labels.tolist() == LABELS
    for wrong in ("grade", "path", 1, 4, 0):
        assert "3 (Fine Grade)" in refusal(folder, root, manifest=manifest, label_column=wrong)
    assert "no effect" in refusal(folder, root, label_column=2)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.csv", 'path,label\nowl/b.jpg,"owl\ndog/d.jpg,dog\n', "Check the quotes"),
        ("a.json", '{"owl/b.jpg": 0, "owl/b.jpg": 1}', "twice"),
        ("a.json", '{"day": [["owl/b.jpg", 0]], "night": [["dog/d.jpg", 1]]}', "day, night"),
        ("a.csv", lines("{path},tensor({y})", "image,target"), "printed arrays"),
        ("a.jsonl", '{"path": "owl/b.jpg"}\n{"path": \n', "line 3|line 2"),
        ("a.json", json.dumps([[p, np.eye(3)[y].tolist()] for p, y in ROWS]), "several numbers"),
        ("a.txt", lines("/data/train/{path} {y}"), "not in"),
        ("a.txt", "owl/b.jpg 0\nd.jpg 2\n", "Line 2 .* not in"),
        ("a.txt", "owl/b.jpg 0\ndog/d.jpg -1\ndog/a 1.jpg 1", "'-1'"),
    ],
    ids=range(9),
)
def test_what_could_be_misread_is_refused(root, name, text, words):
    assert re.search(words, refusal(folder, root, manifest=saved(root, text, name)))


def test_a_name_that_two_files_have_needs_their_folder(root):
    write_image(root / "dog/b.jpg")
    manifest = saved(root, "id,label\nb,1\n")
    assert "dog/b.jpg, owl/b.jpg" in refusal(folder, root, manifest=manifest)
    assert folder(root / "owl", manifest=manifest).names == ["b.jpg"]


def test_a_manifest_may_be_named_from_the_root(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    (root / "val.txt").write_text(lines("{path} {y}"))
    assert folder(root, manifest=root.parent / "val.txt").labels.tolist() == LABELS


CLASS_LISTS = {
    "plain.txt": "owl\nbig cat\ndog\n",
    "spelt_otherwise.txt": "# my classes\nOwl\nBig_Cat\nDOG\n",
    "synonyms.txt": "owl, Strix\ntiger, big cat\ndog\n",
    "from_0.txt": "2 dog\n0 owl\n1 big cat\n",
    "from_1.txt": "1 owl\n2 big cat\n3 dog\n",
    "dotted.txt": "1. owl\n2. big cat\n3. dog\n",
    "colons.txt": "0: owl\n1: big cat\n2: dog\n",
    "number_last.txt": "big cat 1\ndog 2\nowl 0\n",
    "ids.txt": "n01622779 owl, Strix\nn02127808 big cat, cat\nn02084071 dog\n",
    "tabs.txt": "n01622779\towl\nn02127808\tbig cat\nn02084071\tdog\n",
    "through_excel.csv": '"n01622779 owl","Strix"\n"n02127808 big cat",""\n"n02084071 dog",""\n',
    "exponents.csv": "dog,2E+00\nowl,0E+00\nbig cat,1E+00\n",
    "sparse_ids.csv": "id,name\n1,owl\n2,big cat\n90,dog\n",
    "titled.txt": "My classes\n\n1 big cat\n0 owl\n2 dog\n",
    "headed.csv": "class_name\nowl\nbig cat\ndog\n",
    "signs.csv": "ClassId;SignName;Images\n1;big cat;2\n0;owl;2\n2;dog;1\n",
    "series.csv": pd.Series(CLASSES).to_csv(),
    "frame.csv": pd.DataFrame({"name": sorted(CLASSES), "id": [1, 2, 0]}).to_csv(),
    "list.json": json.dumps(CLASSES),
    "class_to_idx.json": json.dumps({"big cat": 1, "dog": 2, "owl": 0}),
    "index.json": json.dumps({i: [f"n0000000{i}", CLASSES[i]] for i in (2, 0, 1)}),
    "config.json": json.dumps({"layers": [1, 2], "id2label": dict(enumerate(CLASSES))}),
    "coco.json": json.dumps([{"id": i + 1, "name": CLASSES[i]} for i in (2, 0, 1)]),
    "printed.txt": "{0: 'owl, Strix',\n 1: 'big cat',\n 2: \"dog\"}",
    "data.yaml": "nc: 3\nnames:\n  1: big cat\n  0: owl\n  2: dog\n",
}


@pytest.mark.parametrize("name", CLASS_LISTS)
def test_class_lists_as_tools_write_them(root, name):
    samples = folder(root, classes=saved(root, CLASS_LISTS[name], name))
    assert dict(zip(samples.names, samples.labels, strict=True)) == dict(ROWS)
    assert samples.label_of == {"owl": 0, "big cat": 1, "dog": 2}
    assert samples.assumptions[0].startswith("Classes: owl is 0, big cat is 1, dog is 2, by their")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name\nowl\nbig cat\n", "names 2 classes"),
        ("0 owl\n1 big cat\n1 dog\n", "two classes one number"),
        ("0 owl\n1 big cat\n3 dog\n", "skips a number"),
        ("dog,2\nowl,n/a\nbig cat,1\n", "skips a number"),
        ("a,name,b\n0,owl,2\n1,big cat,0\n2,dog,1\n", "two ways"),
        ("owl\nbig cat, dog\nfox\n", "'big cat', 'dog' .* would share a class"),
        ("owl\ndog\ndog\n", "'big cat' .* is not one of"),
        ("owl, dog\nbig cat\nfox, dog\n", "'dog' .* any of the classes 0, 2"),
    ],
    ids=range(8),
)
def test_class_lists_that_would_shift_or_merge_classes_are_refused(root, text, words):
    assert re.search(words, refusal(folder, root, classes=saved(root, text)))


@pytest.mark.parametrize(
    "names", [["1 cat", "10 owl", "2 dog"], ["C++", "C", "c"], ["1", "01", "#"]]
)
def test_a_list_of_the_folders_own_names_is_taken_as_it_is(tmp_path, names):
    root = write_classes(tmp_path / "root", names, each=1)
    samples = folder(root, classes=saved(root, "\n".join(names)))
    assert samples.label_of == {name: label for label, name in enumerate(names)}


def test_folders_of_one_number_do_not_merge(tmp_path):
    root = write_classes(tmp_path / "root", ["0", "01", "1"], each=1)
    assert "would share a class" in refusal(folder, root)


@pytest.fixture(scope="module")
def imagenet_lists():
    info = ImageNetInfo()
    pairs = list(zip(info.label_names(), info.label_descriptions(True), strict=True))
    pairs = [(wnid, words.partition(":")[0]) for wnid, words in pairs]
    first = [(wnid, words.partition(",")[0]) for wnid, words in pairs]
    return {
        "LOC_synset_mapping.txt": "".join(f"{wnid} {words}\n" for wnid, words in pairs),
        "imagenet_class_index.json": json.dumps(
            {i: [wnid, name.replace(" ", "_")] for i, (wnid, name) in enumerate(first)}
        ),
        "imagenet_classes.txt": "".join(f"{name}\n" for _, name in first),
        "clsidx_to_labels.txt": repr(dict(enumerate(w for _, w in pairs))).replace("', ", "',\n "),
    }


@pytest.mark.parametrize("names", [WNIDS, ["tench", "english_springer", "parachute"]])
def test_imagenets_lists_match_a_folder_by_id_or_by_name(tmp_path, imagenet_lists, names):
    root = write_classes(tmp_path / "root", names, each=1)
    for name, text in imagenet_lists.items():
        samples = folder(root, 1000, classes=saved(root, text, name))
        assert samples.label_of == dict(zip(names, WNIDS.values(), strict=True)), name
        assert samples.class_names[0].startswith("tench")


def test_imagenet_takes_the_class_list_that_it_asks_for(tmp_path, imagenet_lists):
    root = write_classes(tmp_path / "root", ["goldfish", "hammerhead"], each=1)
    assert "data.classes=FILE" in refusal(opened, ImageNet(FileLists(), root, 2), 1000)
    listed = saved(root, imagenet_lists["LOC_synset_mapping.txt"])
    for subset, labels in ((None, [1, 4]), ("imagenet_r", [0, 2])):
        data = ImageNet(FileLists(), root, 2, subset=subset, classes=listed)
        assert opened(data, 1000).labels.tolist() == labels
    write_classes(root, ["crane"], each=1)  # a bird and a machine
    assert "134, 517" in refusal(folder, root, 1000, classes=listed)


@pytest.mark.parametrize(
    "row", ["v_{n},{wnid} 1 2 3 4 {wnid} 5 6 7 8", "v_{n}.JPEG\t{wnid}\t0\t32\t44\t62"]
)
def test_kaggles_solution_and_tiny_imagenets_annotations(tmp_path, row):
    rows = ["ImageId,PredictionString"] if "," in row else []
    for n, wnid in enumerate(WNIDS):
        write_image(tmp_path / f"images/v_{n}.JPEG")
        rows.append(row.format(n=n, wnid=wnid))
    (manifest := tmp_path / "solution.csv").write_text("\n".join(rows))
    samples = folder(manifest, 1000)
    assert samples.labels.tolist() == list(WNIDS.values())
    assert "images/v_0.JPEG" in samples.assumptions[0]


def test_labels_from_one_never_merge(root):
    from_one = saved(root, "file,y\n" + "".join(f"{p},{y + 1}\n" for p, y in ROWS), "one.csv")
    from_one.write_text(from_one.read_text().replace("dog/d.jpg,3", "dog/d.jpg,3.0"))
    assert "write the numbers 1 to 3" in refusal(folder, root, manifest=from_one)
    for text in ("1\n2\n3\n", "1 a\n2 b\n3 c\n"):
        classes = saved(root, text, "classes.txt")
        assert folder(root, manifest=from_one, classes=classes).labels.tolist() == LABELS
        from_zero = saved(root, lines("{path} {y}"))
        assert "leave out data.classes" in refusal(
            folder, root, manifest=from_zero, classes=classes
        )
        assert folder(root, manifest=from_zero).labels.tolist() == LABELS


def test_a_class_list_overrules_a_lists_own_numbers_for_the_same_names(root):
    classes = saved(root, "dog\nowl\nbig cat\n", "classes.txt")
    samples = folder(root, manifest=saved(root, lines("{path} {y}")), classes=classes)
    assert samples.labels.tolist() == [0, 1, 2, 0]
    assert "dog is 0, owl is 1, big cat is 2, by their order" in samples.assumptions[-1]


def test_sorted_folders_are_announced_alike_in_every_domain(root):
    samples = folder(root)
    assert samples.label_of == ImageFolder(root).class_to_idx
    assert samples.assumptions == ["Classes: big cat is 0, dog is 1, owl is 2, by sorted order."]
    write_classes(root.parent / "sketch", ["owl"])
    sketch = opened(Domains(FileLists(), root.parent), domain="sketch")
    assert (sketch.assumptions, sketch.label_of) == (samples.assumptions, {"owl": 2})
    wider = opened(TorchDatasets({"clipart": ImageFolder(root)}), 10, "clipart")
    assert wider.label_of == samples.label_of
    assert "first of the model's 10" in wider.assumptions[-1]


def test_numbered_folders_warn_of_imagefolders_order(tmp_path):
    root = write_classes(tmp_path / "root", list(map(str, range(12))), each=1)
    samples, sorted_as_text = folder(root, 12), ImageFolder(root)
    assert samples.label_of == {str(number): number for number in range(12)}
    assert "sorts 10 before 2" in samples.assumptions[-1]
    followed = folder(root, 12, classes=saved(root, "\n".join(sorted_as_text.classes)))
    assert followed.labels.tolist() == sorted_as_text.targets
    assert followed.assumptions[0].startswith("Classes: 0 is 0, 1 is 1, 10 is 2, ..., 9 is 11")


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (["cat", "dog"], 3),
        (["2019", "2020", "2021"], 3),
        (["0", "1", "plus"], 3),
        (["1.0", "1.5", "2.0"], 3),
        (["n01440764", "other"], 1000),
    ],
)
@pytest.mark.parametrize("kind", ["folder", "domains", "imagenet_c"])
def test_names_that_fit_no_rule_run_with_the_list_that_is_advised(tmp_path, names, count, kind):
    root = write_classes(tmp_path / "fog/5", names, each=1)

    def samples(**options):
        if kind == "folder":
            return folder(root, count, **options)
        if kind == "domains":
            return opened(Domains(FileLists(), root.parent, **options), count, "5")
        return opened(ImageNetC(FileLists(), tmp_path, partial=True, **options), count, "fog")

    assert "data.classes=FILE" in refusal(samples)
    order = [*(f"absent {n}" for n in range(count - len(names))), *reversed(names)]
    found = samples(classes=saved(tmp_path / "x", "\n".join(order))).label_of
    assert found == {name: order.index(name) for name in names}


def test_no_list_is_advised_for_more_classes_than_the_model_has(root):
    assert "data.classes" not in refusal(folder, root, 2)


def test_a_generated_tree_takes_its_own_source_for_clean(root):
    write_corrupted_tree(root, tree := root.parent / "tree", ["contrast"], [5], size=32)
    assert "data.clean=DIR" in refusal(opened, ImageNetC(FileLists(), tree))
    data = ImageNetC(FileLists(), tree, clean=root)
    assert (
        opened(data).labels.tolist() == opened(data, 3, "contrast").labels.tolist() == [0, 1, 1, 2]
    )


@pytest.fixture
def cifar(tmp_path):
    """CIFAR-C's layout, and the same clean images in each form that the advice names."""
    write_garments(tmp_path / "folders", 40, names="abcdefghij")
    clean = folder(tmp_path / "folders", 10)
    images = np.stack([np.array(clean.read(i)) for i in range(len(clean))])
    images[..., 0] //= 2  # so that the order of the channels shows
    for name, image in zip(clean.names, images, strict=True):
        Image.fromarray(image).save(tmp_path / "folders" / name)
    np.save(tmp_path / "labels.npy", np.tile(clean.labels, 5))
    np.save(tmp_path / "fog.npy", np.tile(images // 2, (5, 1, 1, 1)))
    np.savez(tmp_path / "clean.npz", test_images=images, test_labels=clean.labels)
    (tmp_path / "cifar-10-batches-py").mkdir()
    batch = {"data": images.transpose(0, 3, 1, 2).reshape(40, -1), "labels": clean.labels.tolist()}
    (tmp_path / "cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(batch, protocol=2))
    return images, clean.labels


@pytest.mark.parametrize("place", ["folders", "clean.npz", "cifar-10-batches-py", ""])
def test_cifars_clean_images_in_each_form(tmp_path, cifar, place):
    data = CifarC(FileLists(), tmp_path, 10, clean=tmp_path / place)
    samples, source = opened(data, 10), data.source(InputSpec(10, Crop(32, 32)))
    assert np.array_equal(samples.labels, cifar[1])
    for clean in (samples, source):
        assert np.array_equal([np.array(clean.read(i)) for i in range(40)], cifar[0])


def test_a_lifelong_stream_on_cifar_c_runs_as_advised(cli, cifar, tmp_path):
    line = "data=cifar10_c data.root=. model=pocket_bn method=source corruption=fog"
    assert "data.clean=PATH" in cli(line, "scenario=lifelong", status=2).err
    cli(line, "scenario=lifelong", "data.clean=cifar-10-batches-py")
    assert [record["samples"] for record in records_in(tmp_path / "results")] == [40, 40]


def test_a_cifar_batch_runs_no_code(tmp_path, cifar):
    class Intruder:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    (batch := tmp_path / "test_batch").write_bytes(pickle.dumps(Intruder()))
    assert "more than arrays" in refusal(opened, CifarC(FileLists(), tmp_path, 10, batch), 10)
    assert not (tmp_path / "made").exists()


def test_the_typical_side_of_stored_images(tmp_path):
    for number, size in enumerate([(40, 90), (64, 48), (500, 300)]):
        write_image(tmp_path / f"fog/5/cat/{number}.jpg", size=size)
    dataset, files = ImageFolder(tmp_path / "fog/5"), FileLists()
    (tmp_path / "fog/5/cat/damaged.jpg").write_text("no image")
    sets = Folder(files, tmp_path), Domains(files, tmp_path), ImageNetC(files, tmp_path)
    assert {data.image_side() for data in (*sets, TorchDatasets({"day": dataset}))} == {48}
    assert Pocket().image_side() == 32
    assert TorchDatasets({"day": [np.zeros((3, 8, 8), np.float32)]}).image_side() is None
