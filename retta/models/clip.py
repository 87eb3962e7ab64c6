"""Loading a CLIP model: by its name and tag, from a file of weights, or from open_clip's folder."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from retta.errors import InputError, first_line, require, require_choice, some_of
from retta.models.factories import Trained, loads_checkpoint
from retta.models.templates import PLACE, import_open_clip, templates_from
from retta.models.weight_files import load_checkpoint, weights_hash
from retta.models.zero_shot import ZeroShot, activation_of, design_of
from retta.system.files import write_atomically
from retta.system.hashing import digest

_QUICK, _FOLDER = "-quickgelu", "local-dir:"
_MANY_PROMPTS = 500  # from here on, their features are worth keeping on disk


@loads_checkpoint
def from_clip(
    class_names: Sequence[str],
    name: str | None = None,
    pretrained: str | None = None,
    checkpoint: Path | None = None,
    checkpoint_part: str | None = None,
    templates: str | Sequence[str] = "single",
) -> Trained:
    """Load a CLIP model. With a `checkpoint` file, the tag `pretrained` says what the file is."""
    open_clip, templates = import_open_clip(), templates_from(templates)
    require(not checkpoint or checkpoint.exists(), f"There is no model.checkpoint {checkpoint}.")
    if checkpoint and checkpoint.is_dir():
        name, checkpoint = f"{_FOLDER}{checkpoint}", None
    if name is None:
        raise InputError(
            "Name the CLIP model, as in model.name=ViT-B-16-quickgelu model.pretrained=openai, or "
            "give a folder with open_clip_config.json as model.checkpoint=DIR."
        )
    tag = None if ":" in name else _checked_tag(name, pretrained, checkpoint)
    with _loading(name):
        if checkpoint:
            clip = open_clip.create_model(name, pretrained_text=False, force_preprocess_cfg=tag)
        else:
            clip = open_clip.create_model(name, tag and pretrained, require_pretrained=True)
        tokenizer = open_clip.get_tokenizer(name)
    notes = load_checkpoint(clip, checkpoint, checkpoint_part) if checkpoint else []
    if checkpoint and not tag:
        notes.append(
            f"A file does not say which activation it was trained with. {name} uses "
            f"{activation_of(clip)}, and OpenAI's weights need a name that ends in {_QUICK}."
        )
    model = _with_head(clip, class_names, templates, tokenizer)
    first = templates[0].replace(PLACE, class_names[0])
    more = f", in {len(templates)} templates" if len(templates) > 1 else ""
    notes.append(f"Class names become sentences{more}, such as '{first}'")
    return Trained(model, model.input, notes, input_is_assumed=bool(checkpoint and not tag))


def _checked_tag(name: str, pretrained: str | None, checkpoint: Path | None) -> Any:
    """Return the tag's configuration, or None for a file without a tag."""
    open_clip = import_open_clip()
    require_choice("CLIP model", name, open_clip.list_models())
    if checkpoint and pretrained is None:
        return None
    tags = some_of(open_clip.list_pretrained_tags_by_model(name)) or "it has none"
    require(
        pretrained and not Path(pretrained).is_file(),
        f"Give {name}'s weights as model.checkpoint=FILE, or as model.pretrained=TAG: {tags}.",
    )
    plain = name.removesuffix(_QUICK)
    require_choice(f"tag of {name}", pretrained, open_clip.list_pretrained_tags_by_model(plain))
    tag = open_clip.get_pretrained_cfg(plain, pretrained)
    is_quick = bool(tag.get("quick_gelu"))
    require(
        is_quick == bool(open_clip.get_model_config(name).get("quick_gelu")),
        f"The weights '{pretrained}' need {'QuickGELU' if is_quick else 'plain GELU'}, "
        f"and {name} has the other activation. Set model.name={plain}{_QUICK if is_quick else ''}.",
    )
    return tag


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Silence open_clip, which calls a model random even if its weights come next."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    except Exception as error:  # each library on the way to the hub has exceptions of its own
        raise InputError(
            f"Cannot load {name.removeprefix(_FOLDER)}: {first_line(error)}. Give a file as "
            "model.checkpoint, or a folder with open_clip_config.json and its weights."
        ) from error
    finally:
        logging.disable(before)


def _with_head(clip: Any, names: Sequence[str], templates: list[str], tokenizer: Any) -> ZeroShot:
    build = partial(ZeroShot, clip, names, templates, tokenizer)
    if len(names) * len(templates) < _MANY_PROMPTS:
        return build()
    network = weights_hash(clip), activation_of(clip), design_of(clip)
    key = digest([*network, tokenizer(list(names)).tolist(), list(names), templates])
    path = Path(torch.hub.get_dir()) / "retta" / f"text-{key[:16]}.safetensors"
    with suppress(OSError, SafetensorError):
        return build(safetensors.torch.load(path.read_bytes())["text"])
    model = build()
    with suppress(OSError):
        write_atomically(path, safetensors.torch.save({"text": model.head.text}))
    return model
