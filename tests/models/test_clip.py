"""CLIP models: their exact gradients, their loading, and a tiny trained one from end to end."""

import json
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import yaml
from safetensors.torch import save_file

import retta
from retta.contract import pocket_batches
from retta.data.arrays import Pocket
from retta.data.images import Crop
from retta.data.samples import InputSpec
from retta.learner.norms import top_layers
from retta.methods.parts import crops
from retta.models.classifier import load_classifier
from retta.models.clip import from_clip
from retta.models.inputs import ImageInput, Normalise
from retta.runs.preflight.class_words import in_words
from retta.score import jet, reference
from retta.score.jet import ANY_OTHER
from tests.conftest import ROOT
from tests.runs.running import assert_same_results, experiment_for, run, stopped
from tests.score.exactness import gradient, perturbed
from tests.support import QUICK, record_in, records_in, write_classes, write_garments, write_image

NAMES = Pocket().class_names()
TEXT = {"embed_dim": 16, "quick_gelu": True, "text_cfg": {"width": 16, "heads": 2, "layers": 1}}
VIT = {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2}
RESNET = {"image_size": 64, "width": 4, "head_width": 32, "layers": (1, 1, 1, 1)}
OPENAIS_INPUT = {"size": 224, "resize": 224, "interpolation": "bicubic"}
OPENAIS_INPUT["mean"] = [0.48145466, 0.4578275, 0.40821073]
OPENAIS_INPUT["std"] = [0.26862954, 0.26130258, 0.27577711]
PIXELS = {"mean": [0.5] * 3, "std": [0.5] * 3}


def saved(clip, folder):
    """Write the model as open_clip saves one for its hub."""
    config = {"model_cfg": TEXT | {"vision_cfg": VIT}, "preprocess_cfg": PIXELS}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    save_file(clip.state_dict(), folder / "open_clip_model.safetensors")
    return folder


@pytest.fixture(scope="module")
def open_clip():
    return pytest.importorskip("open_clip")


@pytest.fixture(scope="module")
def clip_folder(open_clip, tmp_path_factory):
    torch.manual_seed(0)
    return saved(open_clip.CLIP(**TEXT, vision_cfg=VIT), tmp_path_factory.mktemp("clip"))


@pytest.fixture
def tiny_clip(clip_folder):
    return f"model=clip model.checkpoint={clip_folder}"


@pytest.fixture
def trained_clip(open_clip, tmp_path):
    clip, source = (
        open_clip.CLIP(**TEXT, vision_cfg=VIT),
        Pocket().source(InputSpec(10, Crop(32, 32))),
    )
    images = Normalise(**PIXELS)(ImageInput.encode([source.read(i) for i in range(len(source))]))
    tokens = open_clip.tokenize([f"a photo of a {name}." for name in NAMES])
    optimizer, labels = torch.optim.Adam(clip.parameters(), 2e-3), torch.from_numpy(source.labels)
    for rows in torch.randint(len(images), (200, 48)):
        optimizer.zero_grad()
        F.cross_entropy(clip.get_logits(images[rows], tokens)[0], labels[rows]).backward()
        optimizer.step()
    return f"model=clip model.checkpoint={saved(clip, tmp_path)}"


@pytest.mark.parametrize("tower", [VIT, RESNET], ids=["vit", "resnet"])
def test_the_logits_are_open_clips_and_score_matching_is_exact_on_fast_rules(
    open_clip, tower, monkeypatch
):
    clip = perturbed(open_clip.CLIP(**TEXT, vision_cfg=tower, init_logit_bias=-3.0))
    x, v = torch.randn(2, 3, 3, *[tower["image_size"]] * 2, dtype=torch.float64)
    expected = clip.get_logits(x, open_clip.tokenize([f"a photo of a {n}." for n in NAMES]))[0]
    torch.testing.assert_close((model := retta.ZeroShot(clip, NAMES))(x), expected)
    learner = retta.Learner(model)
    assert all(name.startswith("visual.") for name in learner.parameters)
    exact = gradient(reference.score_matching(model, x, v), list(learner.parameters.values()))
    monkeypatch.setitem(jet.RULES, ANY_OTHER, lambda func, *_, **__: pytest.fail(str(func)))
    found = learner.gradient(retta.score_matching(learner.predict, x, v).mean(), 3)
    assert (found - exact).norm() <= 1e-8 * exact.norm()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "tensors", "top"),
    [
        ("clip_vit_b16", 52, [*(f"transformer.resblocks.{n}" for n in (9, 10, 11)), "ln_post"]),
        ("clip_resnet50", 110, ["layer4"]),
    ],
)
def test_the_presets_on_their_real_architectures(open_clip, cli, preset, tensors, top):
    clip = open_clip.create_model(
        yaml.safe_load((ROOT / f"conf/model/{preset}.yaml").read_text())["name"]
    )
    assert top_layers(retta.ZeroShot(clip, ["a", "b"])) == [f"visual.{name}" for name in top]
    save_file({key: value.half() for key, value in clip.state_dict().items()}, "weights")
    write_classes(Path("pets"), ["cat", "dog"], each=1)
    line = "data=folder data.root=pets corruption=none method=retta base=tent output=out"
    cli(f"{line} model={preset} model.checkpoint=weights")
    record = record_in("out")
    assert (len(record["adapted"]), record["counts"]["updates"]) == (tensors, 1)
    assert record["settings"]["model"]["input"] == OPENAIS_INPUT
    assert record["settings"]["model"]["activation"] == "QuickGELU"


def test_bf16_does_not_round_the_logits(open_clip):
    model = retta.ZeroShot(open_clip.CLIP(**TEXT, vision_cfg=VIT), NAMES)
    logits = retta.Source(retta.Learner(model, precision="bf16"))(pocket_batches(1)[0])
    assert (logits != logits.bfloat16()).float().mean() > 0.9


@pytest.mark.slow
def test_a_folder_of_named_classes_gives_one_table(cli, trained_clip):
    write_garments(Path("shop"), 40, [name.replace(" ", "_") for name in NAMES])
    line = f"data=folder data.root=shop corruption=none {trained_clip} method.views=8 output=out"
    outcome = cli(f"{line} -m method=source,tpt,tda,zero,deyo,retta")
    assert outcome.out.count("Top-1 accuracy") == 1
    assert "'a photo of a ankle boot.'" in outcome.err
    accuracy = {record["method"]: record["accuracy"] for record in records_in("out")}
    assert len(accuracy) == 6 and min(accuracy["source"], accuracy["tpt"]) > 50


@pytest.mark.slow
def test_every_method_runs_and_adapts_only_the_image_towers_norms(cli, tiny_clip):
    methods = "tent,eata,sar,memo,tea,aea,lame,cotta,rdumb,roid,cmf,rotta,spa,zerosiam,t3a,foa"
    quick = " ".join(QUICK[name] for name in ("memo", "tea", "eata", "foa"))
    cli(f"{tiny_clip} method={methods} {quick} corruption=fog samples=8 batch_size=4 output=out")
    adapted = {name for record in records_in("out") for name in record["adapted"]}
    assert len(records_in("out")) == 16
    assert {name for name in adapted if ".ln_" not in name} <= {"projector", "noise"}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["tpt", "zero", "retta"])
def test_a_run_resumes_exactly(tmp_path, tiny_clip, method):
    views = "" if method == "retta" else "method.views=3"
    job = experiment_for(
        f"{tiny_clip} method={method} {views} corruption=none batch_size=2 samples=8"
    )
    run(job, tmp_path / "whole")
    stopped(job, tmp_path / "parts", at=2)
    assert run(job, tmp_path / "parts") == 2
    assert_same_results(tmp_path / "whole", tmp_path / "parts")


def test_names_and_templates_are_part_of_a_cells_identity(clip_folder, tmp_path):
    def settings(names, **options):
        load = partial(load_classifier, partial(from_clip, **options), clip_folder)
        return load(class_names=names).output_settings()

    (same := tmp_path / "same.txt").write_text("a photo of a {}.\r\n\r\n", "utf-16")
    usual = settings(["cat", "dog"])
    assert usual == settings(["cat", "dog"], templates=str(same)) != settings(["kitten", "dog"])
    assert usual != settings(["cat", "dog"], templates="a {}, a kind of {pet}")


def test_a_live_model_keeps_its_preprocessing(open_clip):
    clip = open_clip.CLIP(**TEXT, vision_cfg=VIT)
    classifier = load_classifier(retta.ZeroShot(clip, ["cat", "dog"]))
    assert classifier.input_settings() == OPENAIS_INPUT | {"size": 32, "resize": 32}
    with pytest.raises(retta.InputError, match=r"Give retta\.ZeroShot"):
        load_classifier(clip)


@pytest.mark.slow
def test_a_live_model_must_fit_the_labels(open_clip, cli):
    write_classes(Path("pets"), ["cat", "dog"])
    model = retta.ZeroShot(open_clip.CLIP(**TEXT, vision_cfg=VIT), ["dog", "cat"])
    with pytest.raises(retta.InputError, match="in the data's order"):
        retta.evaluate("data=folder", "data.root=pets", "corruption=none", model=model)


def test_another_number_of_heads_is_another_model(open_clip):
    one, other = (open_clip.CLIP(**TEXT, vision_cfg=VIT | {"head_width": n}) for n in (8, 16))
    assert retta.ZeroShot(one, NAMES).settings != retta.ZeroShot(other, NAMES).settings


@pytest.mark.slow
def test_a_table_gives_words_for_codes(cli, tiny_clip):
    write_classes(Path("cars"), ["c0", "c1"])
    Path("words.csv").write_text("id,name\nc0,safe driving\nc1,texting\n")
    line = (
        f"data=folder data.root=cars data.classes=words.csv {tiny_clip} dry_run=true estimate=false"
    )
    assert "'a photo of a safe driving.'" in cli(line).err


@pytest.mark.slow
def test_saved_weights_load_as_a_clip_file(open_clip, cli, tiny_clip):
    cli(f"{tiny_clip} method=tent lr=0.1 corruption=fog samples=8 save_weights=true output=out")
    adapted = open_clip.CLIP(**TEXT, vision_cfg=VIT)
    open_clip.load_checkpoint(adapted, str(record_in("out")["folder"] / "weights.safetensors"))
    source = open_clip.create_model("local-dir:" + tiny_clip.partition("checkpoint=")[2])
    moved = [k for k, v in source.state_dict().items() if not v.equal(adapted.state_dict()[k])]
    assert sorted(moved) == sorted(record_in("out")["adapted"])


@pytest.mark.slow
def test_views_are_cut_from_the_whole_image(cli, tiny_clip, monkeypatch):
    for name in ("cat", "dog"):
        write_image(Path(f"pets/{name}/0.png"), size=(100, 40))
    seen, draw = set(), crops.random_box
    monkeypatch.setattr(crops, "random_box", lambda *a: seen.add(a[:2]) or draw(*a))
    cli(f"data=folder data.root=pets corruption=none method=zero method.views=2 {tiny_clip}")
    assert seen == {(100, 40)}


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["n01440764", "n01443537"], ("tench", "goldfish")),
        (["n02085620-Chihuahua", "n02085782-Japanese_spaniel"], ("Chihuahua", "Japanese spaniel")),
        (["tench, Tinca tinca", "goldfish"], ("tench", "goldfish")),
        (["747 jet", "biplane"], ("747 jet", "biplane")),
    ],
)
def test_class_names_become_words(names, words):
    assert in_words(names) == words


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "ViT-B-16", "pretrained": "openai"}, "name=ViT-B-16-quickgelu"),
        ({"name": "ViT-B-16-quickgelu", "pretrained": "laion2b_s34b_b88k"}, r"name=ViT-B-16\."),
        ({"name": "ViT-B-16"}, "model.pretrained=TAG"),
        ({}, "Name the CLIP model"),
        ({"checkpoint": Path(__file__).parent}, "open_clip_config.json"),
        ({"checkpoint": Path("absent")}, "There is no"),
        ({"templates": "absent.txt"}, "no file and has no {}"),
        ({"templates": ["a {}", "a photo"]}, "'a photo' has no {}"),
    ],
)
def test_a_model_that_cannot_be_loaded_is_refused(open_clip, options, message):
    with pytest.raises(retta.InputError, match=message):
        from_clip(["cat", "dog"], **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("method=tpt", "text tower"),
        ("TINY method=tpt model.templates=ensemble7", "model.templates=single"),
        ("TINY data=folder data.root=numbers", "none for 0, 1"),
        ("TINY data=folder data.root=twice", "cannot tell Big_Cat, big cat apart"),
        ("TINY data=folder data.root=ids", "none for n00000001"),
    ],
)
def test_what_cannot_run_is_refused(cli, tiny_clip, words, message):
    write_classes(Path("numbers"), ["0", "1"], each=1)
    write_classes(Path("twice"), ["Big_Cat", "big cat"], each=1)
    write_classes(Path("ids"), ["n00000001", "n01440764"], each=1)
    assert message in cli(f"{words.replace('TINY', tiny_clip)} corruption=fog", status=2).err


@pytest.mark.slow
def test_the_usual_sweep_prints_a_column_for_each_data_set(cli, tiny_clip, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("RETTA_DATA", str(tmp_path))
    for folder in ("imagenet/val", "imagenet-a"):
        write_classes(tmp_path / folder, ["n01498041", "n01531178"], each=1)
    line = f"-cn clip_variants data=imagenet,imagenet_a method=source,tda {tiny_clip}"
    with warnings.catch_warnings(action="ignore"):
        out = cli(f"{line} model.templates=ensemble7 data.partial=true output=out").out
    assert "ImageNet and its variants" in out and out.count("Top-1") == 1
    assert "published" not in out and len(list(tmp_path.glob("cache/hub/retta/*"))) == 1
