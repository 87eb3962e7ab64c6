"""Compare a run's zero-shot answers with those of open_clip's own recipe.

python results/open_clip_example.py results/runs/clip_imagenet imagenet-val
"""

import sys
from pathlib import Path

import open_clip
import torch
from PIL import Image
from torch.nn.functional import normalize

import retta

NAME = "ViT-B-16-quickgelu"


@torch.no_grad()
def main(records: str, images: str) -> None:
    clip, _, preprocess = open_clip.create_model_and_transforms(NAME, pretrained="openai")
    clip.eval()
    prompts = [f"a photo of a {name}." for name in open_clip.IMAGENET_CLASSNAMES]
    text = normalize(clip.encode_text(open_clip.get_tokenizer(NAME)(prompts)))

    def predict(path: str) -> int:
        image = preprocess(Image.open(Path(images, path)))[None]
        return int((normalize(clip.encode_image(image)) @ text.T).argmax())

    answers = retta.load_predictions(records, where={"method": "source"})
    theirs = answers["path"].map({path: predict(path) for path in set(answers["path"])})
    print(f"{(theirs == answers['prediction']).sum()} of {len(answers)} answers are open_clip's.")


if __name__ == "__main__":
    main(*sys.argv[1:])
