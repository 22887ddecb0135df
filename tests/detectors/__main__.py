"""`make detectors`: compile the traced detectors whole, and compare their files with TorchScript."""

import argparse
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

import firebrick
from benchmarks.detectors import DETECTORS, LARGEST, SMALLEST, TRACES, detector, picture

TOLERANCE = 3e-4  # as a share of each output's largest value

WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import numpy as np
import firebrick

model = firebrick.load("model.brick")
assert not model.fallbacks, model.fallbacks
for name, image in np.load("images.npz").items():
    np.savez(name, *model(image))
"""


def images():
    sizes = SMALLEST, (65, 640), (97, 131), (333, 250), (480, 81), LARGEST
    pictures = {f"{height}x{width}": picture(height, width, seed=height) for height, width in sizes}
    # With random weights, some of the detectors find things even in plain grey. None does in NaN.
    return pictures | {"grey": torch.full((3, 90, 120), 115.0), "nan": torch.full((3, 90, 120), torch.nan)}


def assert_close(ours, theirs):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"{ours.shape} is not {theirs.shape}"
    if theirs.shape[1:] == (17, 3):
        # A keypoint is the best pixel of a smooth heatmap, and rounding may prefer the one beside it.
        np.testing.assert_allclose(ours[..., :2], theirs[..., :2], rtol=0, atol=1.01)
        ours, theirs = ours[..., 2], theirs[..., 2]
    allowed = TOLERANCE * np.abs(theirs).max(initial=0) if theirs.dtype.kind == "f" else 0
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=allowed)


@torch.no_grad()
def check(name, directory):
    workload, inputs = detector(name), images()
    firebrick.compile(TRACES / f"{name}.ts", workload.examples).save(directory / "model.brick")
    np.savez(directory / "images.npz", **inputs)
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH], cwd=directory, check=True)
    counts = []
    for label, image in inputs.items():
        expected = workload.module(image)
        counts.append(len(expected[0]))
        print(f"{name}, {label}: {counts[-1]} detections", flush=True)
        for ours, theirs in zip(np.load(directory / f"{label}.npz").values(), expected, strict=True):
            assert_close(ours, theirs.numpy())
    assert min(counts) == 0 < max(counts), "the images must give both some detections and none"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.detectors", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all of them")
    names = parser.parse_args().names or DETECTORS
    if unknown := set(names) - set(DETECTORS):
        parser.error(f"there is no {', '.join(unknown)}; choose from {', '.join(DETECTORS)}")
    warnings.filterwarnings("ignore", message=".*(deprecated|meshgrid)")
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            check(name, Path(directory))
    print("Each file gives TorchScript's results, with no fallback and no torch.")


if __name__ == "__main__":
    main()
