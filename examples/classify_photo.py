"""Classify a photograph with a pretrained ResNet-18: `python examples/classify_photo.py [PHOTO]`."""

import sys

import timm
import torch
from PIL import Image, ImageOps
from skimage import data

import firebrick


def pretrained() -> torch.nn.Module:
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()


def pixels(photo: Image.Image, network: torch.nn.Module) -> torch.Tensor:
    """A batch of one, cropped and scaled as in training."""
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return transform(ImageOps.exif_transpose(photo).convert("RGB"))[None]


def main(path: str | None = None) -> None:
    network = pretrained()
    batch = pixels(Image.open(path) if path else Image.fromarray(data.chelsea()), network)

    model = firebrick.compile(network, (batch,))
    scores = model(batch)[0].softmax(0)

    with torch.no_grad():
        eager_scores = network(batch)[0].softmax(0)
    labels = timm.data.ImageNetInfo()
    print("Firebrick  PyTorch")
    for index in scores.topk(5).indices.tolist():
        print(f"{scores[index]:9.2%} {eager_scores[index]:8.2%}  {labels.index_to_description(index)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
