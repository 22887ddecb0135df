"""How closely `precision="half"` follows PyTorch on the two pretrained examples, with real input."""

from __future__ import annotations

import argparse
import inspect
import textwrap

import torch
from PIL import Image
from skimage import data
from transformers import AutoTokenizer

import firebrick
from benchmarks.exports import ROOT
from benchmarks.report import replace_section, table
from examples import classify_photo, embed_sentences

PHOTOS = (data.astronaut, data.camera, data.chelsea, data.coffee, data.coins, data.rocket)


def crops(network: torch.nn.Module) -> torch.Tensor:
    """Nine overlapping parts of each photograph."""
    parts = []
    for photo in (Image.fromarray(load()) for load in PHOTOS):
        width, height = photo.width // 6, photo.height // 6
        boxes = [
            (x * width, y * height, (x + 4) * width, (y + 4) * height) for x in range(3) for y in range(3)
        ]
        parts += [classify_photo.pixels(photo.crop(box), network) for box in boxes]
    return torch.cat(parts)


def row(name: str, top_one: str, ours: torch.Tensor, theirs: torch.Tensor) -> list[str]:
    least = torch.cosine_similarity(ours.double(), theirs.double()).min()
    error = (ours - theirs).abs().max() / theirs.abs().max()
    return [name, top_one, f"{least:.8f}", f"{error:.1e}"]


def same_choices(ours: torch.Tensor, theirs: torch.Tensor) -> str:
    return f"{(ours.argmax(1) == theirs.argmax(1)).sum()} of {len(ours)}"


def classification() -> list[str]:
    network = classify_photo.pretrained()
    images = crops(network)
    model = firebrick.compile(network, (images[:1],), precision="half")
    ours, theirs = torch.cat([model(image[None]) for image in images]), network(images)
    return row("ResNet-18, class of a photograph", same_choices(ours, theirs), ours, theirs)


def embedding() -> list[str]:
    embedder = embed_sentences.Embedder().eval()
    prose = " ".join(inspect.getdoc(x) or "" for x in (textwrap.TextWrapper, argparse, inspect.Signature))
    sentences = sorted({sentence for sentence in " ".join(prose.split()).split(". ") if sentence})
    batch = AutoTokenizer.from_pretrained(embed_sentences.NAME)(sentences, padding=True, return_tensors="pt")
    arguments = batch.input_ids, batch.attention_mask
    ours, theirs = firebrick.compile(embedder, arguments, precision="half")(*arguments), embedder(*arguments)
    neighbours = ((vectors @ vectors.T).fill_diagonal_(-1) for vectors in (ours, theirs))
    return row("MiniLM, nearest other sentence", same_choices(*neighbours), ours, theirs)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agreement", description=__doc__)
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    headings = [
        "Model and choice",
        "Same top choice",
        "Least cosine similarity",
        "Error over the largest value",
    ]
    text = table(headings, [classification(), embedding()])
    print(text)
    if options.write:
        replace_section(ROOT / "docs" / "performance.md", "Accuracy in half precision", text)


if __name__ == "__main__":
    main()
