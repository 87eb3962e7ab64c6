"""Published models get the input, the build and the class names that their libraries give them."""

import json
import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
import yaml
from PIL import Image

import retta
from retta.data.images import Crop
from retta.data.samples import InputSpec
from retta.errors import InputError
from retta.models import factories, hub, publishers
from retta.models.classifier import load_classifier
from retta.models.inputs import ImageInput, Normalise
from tests.conftest import ROOT
from tests.support import record_in, slow_but

SIZES = [(131, 90), (75, 202), (224, 224), (20, 20)]
TOKENISING = ("imagegpt", "siglip2")
WIDTHS = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
VIT = WIDTHS | {"num_hidden_layers": 1, "patch_size": 32}
STAGES = {"hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
HEADS = {"num_attention_heads": [1, 1, 1, 1]}
SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "patch_size": 16}
TOWERS = {"vision_config": VIT, "text_config": WIDTHS | {"num_hidden_layers": 1, "vocab_size": 8}}
# A small configuration of each family. DiNAT needs natten, and ShieldGemma a prompt.
HF_FAMILIES = {
    **dict.fromkeys(["beit", "data2vec-vision", "deit", "ijepa", "vit", "vit_msn"], VIT),
    **dict.fromkeys(["dinov2", "dinov2_with_registers"], VIT),
    **dict.fromkeys(["clip", "metaclip_2", "siglip"], TOWERS),
    **dict.fromkeys(["convnext", "convnextv2", "poolformer"], STAGES),
    **dict.fromkeys(["donut-swin", "swin", "swinv2"], SWIN),
    **dict.fromkeys(["pvt", "pvt_v2"], STAGES | HEADS),
    "mobilenet_v1": {"depth_multiplier": 0.25},
    "mobilenet_v2": {"depth_multiplier": 0.25},
    "bit": {"embedding_size": 8, "hidden_sizes": [32, 32], "depths": [1, 1], "num_groups": 2},
    "cvt": {"embed_dim": [8, 8, 8], "num_heads": [1, 1, 1], "depth": [1, 2, 3]},
    "efficientnet": {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
    "focalnet": {"embed_dim": 8, "depths": [1, 1, 1, 1], "hidden_sizes": [8, 16, 32, 64]},
    "hgnet_v2": {"stage_num_blocks": [1, 1, 1, 1], "stage_numb_of_layers": [1, 1, 1, 1]},
    "hiera": {"embed_dim": 8, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1]},
    "levit": {"hidden_sizes": [16, 32, 48], "num_attention_heads": [1, 2, 3], "depths": [1, 1, 1]},
    "mobilevit": {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7},
    "mobilevitv2": {"width_multiplier": 0.25, "n_attn_blocks": [1, 1, 1]},
    "perceiver": {
        "num_latents": 4,
        "d_latents": 16,
        "d_model": 512,
        "num_self_attends_per_block": 1,
    }
    | {"image_size": 32},
    "pp_lcnet": {"scale": 0.25},
    "regnet": STAGES | {"embedding_size": 8, "groups_width": 8},
    "resnet": STAGES | {"embedding_size": 8},
    "segformer": STAGES | HEADS,
    "swiftformer": {"depths": [1, 1, 1, 1], "embed_dims": [8, 8, 16, 16]},
    "textnet": {},
}


def photographs(sizes=SIZES):
    rng = np.random.default_rng(0)
    return [Image.fromarray(rng.integers(256, size=(h, w, 3), dtype=np.uint8)) for w, h in sizes]


def assert_gives(images, publishers_transform, sizes=SIZES):
    """The way that a run takes: the crop in a worker, and then the normalisation."""
    crop, normalise = Crop(*images.cut()), Normalise(*images.scales(), images.bgr)
    for image in photographs(sizes):
        expected = publishers_transform(image).float()
        found = normalise(images.encode([crop(image)]))[0]
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5 * expected.abs().max())
    (fitting,) = photographs([found.shape[:0:-1]])
    assert InputSpec(2, crop).whole_images()(fitting).tobytes() == fitting.tobytes()


@pytest.fixture(scope="module")
def hf():
    return hub.import_transformers()


def processor_of(hf, family, **options):
    from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

    names = IMAGE_PROCESSOR_MAPPING_NAMES.get(family, {"torchvision": "ViTImageProcessor"})
    shapes = {"donut-swin": {"size": {"height": 448, "width": 224}}}
    shapes["perceiver"] = {"size": 32, "crop_size": 40}
    shapes["textnet"] = {"size": {"shortest_edge": 64}, "do_center_crop": True, "crop_size": 64}
    return getattr(hf, names["torchvision"])(**shapes.get(family, {}) | options)


def pixel_values(processor, image):
    return processor(image, return_tensors="pt")["pixel_values"][0]


def test_no_family_of_transformers_is_left_untested(hf):
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

    others = {*TOKENISING, "dinat", "shieldgemma2", "timm_wrapper"}
    if (
        untested := MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES.keys()
        - HF_FAMILIES.keys()
        - others
    ):
        pytest.skip(f"this release of transformers adds {sorted(untested)}")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ViT", {}),
        ("ViT", {"do_rescale": False, "do_normalize": False}),
        ("ViT", {"size": {"height": 64, "width": 96}, "resample": 1}),
        ("DeiT", {}),
        ("ConvNext", {}),
        ("ConvNext", {"size": {"shortest_edge": 224}, "crop_pct": 0.875}),
        ("CLIP", {}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("Levit", {}),
        ("MobileViT", {"size": {"shortest_edge": 288}}),
        ("Perceiver", {}),
        ("PoolFormer", {}),
    ],
)
@pytest.mark.parametrize("backend", ["", "Pil"])
def test_an_image_processor_decides_the_input(hf, name, options, backend):
    if not hasattr(hf, f"{name}ImageProcessor{backend}"):
        pytest.skip("this release of transformers has no such processor")
    processor = getattr(hf, f"{name}ImageProcessor{backend}")(**options)
    images = pickle.loads(pickle.dumps(hub.processor_input(processor, None)))
    assert_gives(images, partial(pixel_values, processor))


@pytest.mark.parametrize("family", slow_but(HF_FAMILIES, "vit"))
def test_a_saved_model_of_transformers_gives_its_own_logits(hf, tmp_path, family):
    config = hf.AutoConfig.for_model(family, **HF_FAMILIES[family], num_labels=3)
    config.architectures = []
    config.id2label = {0: "scab", 1: "rust", 2: "healthy"}
    model, processor = (
        hf.AutoModelForImageClassification.from_config(config),
        processor_of(hf, family),
    )
    model.eval().save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    classifier = load_classifier(partial(factories.from_hub, str(tmp_path)))
    assert (classifier.class_names, classifier.assumptions) == (("scab", "rust", "healthy"), [])
    assert_gives(classifier.input, partial(pixel_values, processor))
    x = pixel_values(processor, photographs()[0])[None]
    torch.testing.assert_close(classifier.network(x), model(x)[0])
    from_file = load_classifier(
        partial(factories.from_hub, str(tmp_path)), tmp_path / "model.safetensors"
    )
    assert from_file.weights_hash == classifier.weights_hash


@pytest.fixture
def saved_vit(hf, tmp_path):
    def save(processor=None, **options):
        config = hf.ViTConfig(**VIT, image_size=32, **options)
        hf.ViTForImageClassification(config).save_pretrained(tmp_path / "vit")
        (processor or hf.ViTImageProcessor(size=32)).save_pretrained(tmp_path / "vit")
        return partial(factories.from_hub, str(tmp_path / "vit"))

    return save


def test_cells_that_had_a_central_crop_are_not_reused(saved_vit):
    load = partial(load_classifier, saved_vit())
    before = {"size": 32, "resize": 32, "interpolation": "bilinear"}
    before |= {"mean": [0.5] * 3, "std": [0.5] * 3}
    assert load().input_settings().items() > before.items()
    assert load().input_settings() == load().input_settings()
    assert load(input={"size": 32}).input_settings() == before | {"crop_mode": "squash"}
    assert load().class_names == ()  # LABEL_0 and LABEL_1 name nothing


def test_an_edit_to_a_folders_configuration_makes_another_model(saved_vit):
    before = load_classifier(factory := saved_vit()).output_settings()
    path = Path(factory.args[0], "config.json")
    Path(path.parent, "README.md").write_text("Notes")
    assert load_classifier(factory).output_settings() == before
    path.write_text(json.dumps(json.loads(path.read_text()) | {"hidden_act": "relu"}))
    assert load_classifier(factory).output_settings() != before


def test_a_grey_processor(hf, saved_vit):
    processor = hf.ViTImageProcessor(size=32, image_mean=[0.3], image_std=[0.2])
    images = load_classifier(saved_vit(processor, num_channels=1)).input
    image = photographs()[0]
    found = Normalise(*images.scales())(images.encode([Crop(*images.cut())(image)]))
    torch.testing.assert_close(found[0], pixel_values(processor, image.convert("L")))


def test_a_processor_that_keeps_each_shape_gets_a_square_and_says_so(hf, saved_vit):
    classifier = load_classifier(saved_vit(hf.ViTImageProcessor(size={"shortest_edge": 32})))
    (note,) = classifier.assumptions
    assert "cut to 32 pixels square" in note


def test_a_processor_that_makes_tokens_is_refused(hf):
    for processor in (hf.ImageGPTImageProcessor(clusters=[[0, 0, 0]]), hf.Siglip2ImageProcessor()):
        with pytest.raises(InputError, match="a grid of pixels"):
            hub.processor_input(processor, None)


def test_a_model_without_its_head_or_its_processor_is_refused(hf, tmp_path):
    hf.ViTModel(hf.ViTConfig(**VIT)).save_pretrained(tmp_path / "headless")
    with pytest.raises(InputError, match="no trained weights for classifier"):
        factories.from_hub(str(tmp_path / "headless"))
    hf.ViTForImageClassification(hf.ViTConfig(**VIT)).save_pretrained(tmp_path / "bare")
    with pytest.raises(InputError, match="and its image processor"):
        factories.from_hub(str(tmp_path / "bare"))


def test_a_folder_without_a_processor_takes_that_of_its_base(hf, saved_vit, tmp_path):
    base = saved_vit(hf.ViTImageProcessor(size=32, image_mean=[0.3] * 3))
    config = hf.ViTConfig(**VIT, image_size=32, id2label={0: "owl", 1: "cat", 2: "dog"})
    hf.ViTForImageClassification(config).save_pretrained(tmp_path / "tuned")
    tuned = base(checkpoint=tmp_path / "tuned")
    assert (tuned.input.mean, tuned.class_names) == ([0.3] * 3, ["owl", "cat", "dog"])
    from_file = base(checkpoint=tmp_path / "tuned/model.safetensors")
    assert from_file.class_names == tuned.class_names
    hf.ViTImageProcessor(size=32).save_pretrained(tmp_path / "tuned")
    assert base(checkpoint=tmp_path / "tuned").input.mean == [0.5] * 3


def test_an_adapters_folder_asks_for_peft(hf, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    settings = {"peft_type": "LORA", "base_model_name_or_path": str(tmp_path / "base")}
    (tmp_path / "adapter_config.json").write_text(json.dumps(settings))
    with pytest.raises(InputError, match="pip install peft"):
        factories.from_hub(str(tmp_path))


@pytest.fixture(scope="module")
def timm():
    import timm.data

    return timm


@pytest.fixture
def saved_by_timm(timm, tmp_path):
    """A folder as timm writes it for the hub, and the model with its transform."""
    overlay = {"input_size": (3, 32, 32), "crop_pct": 0.8, "mean": (0.1, 0.2, 0.3)}
    model = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay=overlay).eval()
    names = {"label_names": ["scab", "rust"]}
    timm.models.save_for_hf(model, tmp_path / "timm", names, safe_serialization=True)
    config = json.loads((tmp_path / "timm/config.json").read_text())
    config.pop("model_args", None)  # transformers would pass `num_classes` twice
    (tmp_path / "timm/config.json").write_text(json.dumps(config))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return tmp_path / "timm", model, transform


@pytest.mark.parametrize(
    "factory",
    [lambda f: factories.from_timm(f"local-dir:{f}"), lambda f: factories.from_hub(str(f))],
)
def test_timms_folder_runs_through_either_library(saved_by_timm, factory):
    folder, model, transform = saved_by_timm
    classifier = load_classifier(partial(factory, folder))
    assert (classifier.class_names, classifier.assumptions) == (("scab", "rust"), [])
    assert_gives(classifier.input, transform, [*SIZES, (32, 32)])
    x = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(classifier.network(x), model(x))


def test_a_live_module_is_asked_too(timm, hf, saved_vit):
    model = timm.create_model("test_vit")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert_gives((classifier := load_classifier(model, image_side=32)).input, transform)
    assert classifier.class_names[:2] == ("n01440764", "n01443537")
    folder = saved_vit(id2label={0: "scab", 1: "rust"}).args[0]
    classifier = load_classifier(hf.AutoModelForImageClassification.from_pretrained(folder))
    assert_gives(classifier.input, partial(pixel_values, hf.ViTImageProcessor(size=32)))
    assert classifier.class_names == ("scab", "rust")


@pytest.mark.parametrize(
    "keys", slow_but(["crop_mode", "input_size crop_pct crop_mode"], "crop_mode")
)
def test_each_of_timms_configurations(timm, keys):
    published = (timm.get_pretrained_cfg(name).to_dict() for name in timm.list_pretrained())
    configs = [timm.data.resolve_data_config(pretrained_cfg=each) for each in published]
    distinct = {tuple(each[k] for k in [*keys.split(), "interpolation"]): each for each in configs}
    oblong = configs[0] | {"input_size": (3, 64, 96)}
    for config in [*distinct.values(), oblong, configs[0] | {"crop_mode": "border"}]:
        assert_gives(publishers.timm_input(config), timm.data.create_transform(**config), SIZES[:2])


def test_only_inputs_that_were_wrong_have_new_settings(timm):
    def settings(**changes):
        config = timm.data.resolve_data_config({"input_size": (3, 224, 224), "crop_pct": 0.9})
        return publishers.timm_input(config | changes).settings()

    released = {"size": 224, "resize": 248, "interpolation": "bicubic"}
    released |= {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    assert settings() == released
    assert settings(crop_mode="squash") == released | {"crop_mode": "squash"}
    assert settings(crop_pct=1.15) != settings(crop_pct=1.0)
    assert settings(input_size=(3, 224, 320)) != settings(crop_pct=1.0)


@pytest.mark.parametrize("preset", ["resnet50_bn", "resnet50_gn", "vit_b_ln", "vit_b_ln_augreg2"])
def test_the_papers_models_keep_the_papers_input(timm, preset):
    node = yaml.safe_load(Path(ROOT, "conf/model/vit_b_ln.yaml").read_text())
    node |= yaml.safe_load(Path(ROOT, f"conf/model/{preset}.yaml").read_text())
    published = timm.get_pretrained_cfg(node["name"]).to_dict()
    images = publishers.timm_input(timm.data.resolve_data_config(pretrained_cfg=published))
    given = {key: value for key, value in node["input"].items() if value}
    assert images.amended(**given, mean=0, std=1) == ImageInput(mean=0, std=1)


def test_each_of_torchvisions_transforms():
    zoo = torchvision.models
    releases = (each for name in zoo.list_models(zoo) for each in zoo.get_model_weights(name))
    for preset in {repr(each.transforms()): each.transforms() for each in releases}.values():
        assert_gives(publishers.torchvision_input(preset), preset, SIZES[:1])


@pytest.mark.parametrize("name", slow_but(["googlenet", "inception_v3"], "googlenet"))
def test_a_file_gets_the_network_that_torchvision_builds_for_its_weights(
    name, tmp_path, monkeypatch
):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    weights = torchvision.models.get_model_weights(name).DEFAULT
    path = tmp_path / "hub/checkpoints" / Path(weights.url).name
    path.parent.mkdir(parents=True)
    torch.save(torchvision.models.get_model(name, init_weights=False).state_dict(), path)
    theirs = torchvision.models.get_model(name, weights=weights).eval()
    classifier = load_classifier(
        partial(factories.from_torchvision, name), path, input={"size": 80}
    )
    x = torch.randn(2, 3, 80, 80)
    assert theirs.transform_input and classifier.network(x).equal(
        theirs.to(memory_format=torch.channels_last)(x)
    )
    assert classifier.output_settings() == {"transform_input": True}
    assert classifier.class_names[:2] == ("tench", "goldfish")


@pytest.mark.slow
def test_every_release_of_torchvision_is_built_alike_from_a_file(monkeypatch):
    zoo = torchvision.models
    monkeypatch.setattr(zoo.WeightsEnum, "get_state_dict", lambda *_, **__: {})
    monkeypatch.setattr(torch.nn.Module, "load_state_dict", lambda *_, **__: None)
    monkeypatch.setattr(factories, "load_checkpoint", lambda *_: [])

    def design(model):
        plain = {k: v for k, v in vars(model).items() if isinstance(v, bool | int)}
        return plain, {key: value.shape for key, value in model.state_dict().items()}

    families = {zoo.get_model_builder(name).__module__: name for name in zoo.list_models(zoo)}
    families["torchvision.models.regnet"] = "regnet_y_400mf"  # it computes its widths with tensors
    for name in [*families.values(), "vit_b_16"]:
        for release in zoo.get_model_weights(name):
            with torch.device("cpu" if "regnet" in name else "meta"):
                ours = factories.from_torchvision(name, release.name, Path("file")).network
                assert design(ours) == design(zoo.get_model(name, weights=release)), release


def test_each_of_open_clips_transforms():
    open_clip = pytest.importorskip("open_clip")
    keys = ("mean", "std", "interpolation", "resize_mode")
    tags = (open_clip.get_pretrained_cfg(*each) for each in open_clip.list_pretrained())
    stated = [dict(each) for each in {tuple((k, tag[k]) for k in keys if k in tag) for tag in tags}]
    for config in [*stated, {"resize_mode": "longest"}, {"size": (32, 48)}]:
        options = dict(config)
        theirs = open_clip.image_transform(options.pop("size", 224), is_train=False, **options)
        images = publishers.open_clip_input(config)
        assert_gives(images, theirs, SIZES[:2])
        was_right = config in stated and config.get("resize_mode") != "longest"
        assert ("recipe" not in images.settings()) == was_right


def test_a_run_predicts_as_the_publishers_example_does(hf, saved_vit, cli):
    """Folders sort as rust, scab. Each holds the photographs that the model puts there."""
    folder = saved_vit(id2label={0: "scab", 1: "rust"}, initializer_range=1.0).args[0]
    classify = hf.pipeline("image-classification", folder, device="cpu")
    images = [each.resize((90, 40)) for each in photographs([(3, 2)] * 24)]
    for index, (image, (best, _)) in enumerate(zip(images, classify(images), strict=True)):
        Path("leaves", best["label"]).mkdir(parents=True, exist_ok=True)
        image.save(f"leaves/{best['label']}/{index}.png")
    words = "data=folder data.root=leaves corruption=none method=source model=hf"
    retta.evaluate(*words.split(), f"model.name={folder}", output="out")
    assert len(list(Path("leaves").iterdir())) == 2 and record_in("out")["accuracy"] == 100
