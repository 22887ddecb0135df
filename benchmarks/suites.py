"""The sets of workloads: the main 13, other sizes of them, models held out from tuning, and detectors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.detectors import DETECTORS, detector
from benchmarks.workloads import WORKLOADS, Tier, Workload, calibrated, classifier, fixed, unsettle


def at_end(name: str, end: int) -> Workload:
    workload = WORKLOADS[name]()
    return replace(workload, timed=workload.examples[end])


def at_batch_32(name: str) -> Workload:
    """Compiled for any batch up to 32."""
    workload = WORKLOADS[name]()
    batch = tuple(torch.cat([argument] * 32) for argument in workload.timed)
    return replace(workload, examples=[workload.timed, batch], timed=batch)


class FirstOutput(nn.Module):
    """A model that returns a mapping, as one that returns a tensor, which every exporter can take."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return next(iter(self.model(x).values()))


def from_timm(tier: Tier, name: str, **options: float) -> Workload:
    import timm

    return fixed(tier, timm.create_model(name, **options), torch.randn(1, 3, 224, 224))


def lraspp() -> Workload:
    import torchvision

    module = FirstOutput(torchvision.models.get_model("lraspp_mobilenet_v3_large", weights_backbone=None))
    return fixed("convolution", calibrated(module, torch.randn(2, 3, 320, 320)), torch.randn(1, 3, 520, 520))


def distilbert() -> Workload:
    from transformers import DistilBertConfig, DistilBertModel

    return fixed(
        "transformer", FirstOutput(DistilBertModel(DistilBertConfig())), torch.randint(30000, (1, 64))
    )


def distilgpt2() -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    module = GPT2LMHeadModel(GPT2Config(n_layer=6, use_cache=False))
    return fixed("transformer", FirstOutput(module), torch.randint(50000, (1, 32)))


def whisper_tiny_encoder() -> Workload:
    from transformers import WhisperConfig, WhisperModel

    return fixed("transformer", FirstOutput(WhisperModel(WhisperConfig()).encoder), torch.randn(1, 80, 3000))


def seeded(build: Callable[[], Workload]) -> Workload:
    torch.manual_seed(0)
    workload = build()
    unsettle(workload.module).eval()
    return workload


CLASSIFIERS = (
    "vgg11_bn",
    "densenet121",
    "resnext50_32x4d",
    "efficientnet_b0",
    "shufflenet_v2_x1_0",
    "squeezenet1_1",
    "regnet_y_400mf",
)
HELD_OUT = {
    **{name: partial(classifier, name) for name in CLASSIFIERS},
    # Its blocks start scaled by 1e-6, which would hide a wrong one.
    "convnext_tiny": partial(from_timm, "convolution", "convnext_tiny", ls_init_value=0.1),
    "lraspp": lraspp,
    "deit_tiny": partial(from_timm, "transformer", "deit_tiny_patch16_224"),
    "distilbert": distilbert,
    "distilgpt2": distilgpt2,
    "whisper_tiny_encoder": whisper_tiny_encoder,
}
OTHER_SIZES = {
    **{
        f"{name}.{label}": partial(at_end, name, end)
        for name in ("unet", "vocoder", "minilm_passage")
        for label, end in (("least", 0), ("most", -1))
    },
    **{
        f"{name}.batch32": partial(at_batch_32, name)
        for name in ("legged_policy", "history_policy", "resnet18", "minilm_query")
    },
}

SUITES: dict[str, dict[str, Callable[[], Workload]]] = {
    "main": WORKLOADS,
    "sizes": OTHER_SIZES,
    "held-out": {name: partial(seeded, build) for name, build in HELD_OUT.items()},
    "detectors": {name: partial(detector, name) for name in DETECTORS},
}
EVERY_WORKLOAD = {name: build for suite in SUITES.values() for name, build in suite.items()}
