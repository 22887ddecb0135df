"""Trace the detectors that have no file yet, with seeded weights, as detectron2's deployment guide does.

This runs in detectron2's own environment. Each file takes one image, 3 x H x W, and loads with torch and
torchvision alone.
"""

import sys
import types

import detectron2
import torch
from detectron2 import model_zoo
from detectron2.modeling import GeneralizedRCNN, build_model

from benchmarks.detectors import DETECTORS, TRACES, picture

# The `export` package imports caffe2, which torch no longer has, so its __init__ is skipped.
sys.modules["detectron2.export"] = types.ModuleType("detectron2.export")
sys.modules["detectron2.export"].__path__ = [f"{detectron2.__path__[0]}/export"]
from detectron2.export.flatten import TracingAdapter  # noqa: E402

SETTINGS = ["MODEL.DEVICE", "cpu", "MODEL.PIXEL_STD", [58.0] * 3, "TEST.DETECTIONS_PER_IMAGE", 20]


def give_unit_scale(model, image):
    """Scale each layer to unit output, as training would. Box offsets stay small."""

    def rescale(layer, _, output):
        hooks[layer].remove()
        factor = (0.2 if layer in offsets else 1.0) / output.std()
        layer.weight *= factor
        return output * factor

    layers = {n: m for n, m in model.named_modules() if getattr(m, "weight", torch.ones(1)).ndim > 1}
    offsets = {m for n, m in layers.items() if n.endswith(("deltas", "bbox_pred"))}
    hooks = {layer: layer.register_forward_hook(rescale) for layer in layers.values()}
    model([{"image": image}])


def infer(model, inputs):
    if isinstance(model, GeneralizedRCNN):
        return [{"instances": model.inference(inputs, do_postprocess=False)[0]}]
    return model(inputs)


@torch.no_grad()
def traced(configuration):
    config = model_zoo.get_config(configuration)
    config.merge_from_list(SETTINGS)
    torch.manual_seed(0)
    model, image = build_model(config).eval(), picture(240, 320)
    give_unit_scale(model, image)
    return torch.jit.trace(TracingAdapter(model, [{"image": image}], infer), (image,), check_trace=False)


if __name__ == "__main__":
    for name, configuration in DETECTORS.items():
        if not (path := TRACES / f"{name}.ts").exists():
            traced(configuration).save(str(partial := path.with_suffix(".partial")))
            partial.rename(path)
