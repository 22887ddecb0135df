"""Published architectures, in their published configurations, with seeded random weights.

Where the published depth would need gigabytes of weights, fewer layers are kept, and `note` says so.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import timm
import torch
import torchvision
import transformers
from torch import nn

from benchmarks.workloads import calibrated, unsettle

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Architecture:
    kind: str
    make: Callable[[], nn.Module]
    arguments: Callable[..., dict]  # the arguments of a call at these sizes, by name
    least: Sizes
    most: Sizes
    others: tuple[Sizes, ...]  # inside the range, and not shown to the compiler
    note: str = ""

    def module(self) -> nn.Module:
        torch.manual_seed(0)
        module = self.make()
        # A layer that starts at zero would hide all that comes before it.
        for parameter in module.parameters():
            if parameter.abs().max() < 1e-3:
                nn.init.normal_(parameter, std=0.1)
        if any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules()):
            (batch,) = self.arguments(4, *self.others[0][1:]).values()
            calibrated(module, batch)
        return unsettle(module).eval()


def images(kind, make, name="x", size=None):
    """Any batch up to 4, and any image size in the range unless the architecture fixes it."""

    def arguments(batch, height=size, width=size):
        return {name: torch.randn(batch, 3, height, width)}

    if size:
        return Architecture(kind, make, arguments, (1,), (4,), ((1,), (3,)))
    others = (1, 224, 224), (3, 97, 130), (1, 64, 64)
    return Architecture(kind, make, arguments, (1, 64, 64), (4, 256, 256), others)


def from_torchvision(name, **options):
    return partial(torchvision.models.get_model, name, **options)


def from_timm(name):
    return partial(timm.create_model, name)


def from_transformers(name, **options):
    """The class of that name, in its default configuration, which is its published base model's."""

    def make():
        model = getattr(transformers, name)
        return model(model.config_class(**options))

    return make


def tokens(batch, length):
    return torch.randint(5, 1000, (batch, length))


def padded(batch, length):
    """Sentences of different lengths, as a tokenizer pads them."""
    lengths = length - torch.arange(batch) * length // (batch + 1)
    return {
        "input_ids": tokens(batch, length),
        "attention_mask": (torch.arange(length) < lengths[:, None]).long(),
    }


def encoder(name, note="", **options):
    make = from_transformers(name, **options)
    return Architecture("encoder", make, padded, (1, 2), (4, 128), ((1, 17), (3, 50), (2, 2)), note)


def translator(name, **options):
    def arguments(batch, source, target):
        return padded(batch, source) | {"decoder_input_ids": tokens(batch, target), "use_cache": False}

    make, others = from_transformers(name, **options), ((1, 17, 1), (2, 9, 12))
    return Architecture("encoder-decoder", make, arguments, (1, 2, 1), (3, 64, 32), others)


def decoder(name, note="", **options):
    def arguments(batch, new, past):
        config = getattr(transformers, name).config_class(**options)
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
        layers = [tuple(torch.randn(2, batch, heads, past, width)) for _ in range(config.num_hidden_layers)]
        return {"input_ids": tokens(batch, new), "cache": transformers.DynamicCache(layers, config=config)}

    make = from_transformers(name, **options)
    others = (1, 1, 37), (2, 5, 9), (1, 7, 1)
    return Architecture("decoder", make, arguments, (1, 1, 1), (2, 16, 64), others, note)


def waveform(name, **options):
    def arguments(batch, samples):
        return {"input_values": torch.randn(batch, samples)}

    make = from_transformers(name, **options)
    return Architecture("speech", make, arguments, (1, 4000), (2, 32000), ((1, 16000), (2, 5555)))


def whisper():
    def arguments(batch, length):
        features = torch.randn(batch, 80, 3000)
        return {"input_features": features, "decoder_input_ids": tokens(batch, length), "use_cache": False}

    make = from_transformers("WhisperForConditionalGeneration")
    return Architecture("speech", make, arguments, (1, 1), (2, 32), ((1, 1), (1, 11)))


def spectrogram_transformer():
    def arguments(batch):
        return {"input_values": torch.randn(batch, 1024, 128)}

    make = from_transformers("ASTForAudioClassification", num_hidden_layers=2)
    return Architecture("speech", make, arguments, (1,), (3,), ((2,),), "2 of 12 layers")


def dinov2():
    make = from_transformers("Dinov2Model", hidden_size=384, num_attention_heads=6, image_size=518)
    return images("vision transformer", make, "pixel_values")


convolutional = partial(images, "convolutional")
vision_transformer = partial(images, "vision transformer")
segmentation = partial(images, "segmentation")

SMOLLM2_135M = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
QWEN2_500M = {
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
PYTHIA_70M = {
    "vocab_size": 50304,
    "hidden_size": 512,
    "intermediate_size": 2048,
    "num_hidden_layers": 6,
    "num_attention_heads": 8,
}
BART_BASE = {
    "d_model": 768,
    "encoder_layers": 6,
    "decoder_layers": 6,
    "encoder_attention_heads": 12,
    "decoder_attention_heads": 12,
    "encoder_ffn_dim": 3072,
    "decoder_ffn_dim": 3072,
}
DEBERTA_V3_XSMALL = {
    "hidden_size": 384,
    "intermediate_size": 1536,
    "num_hidden_layers": 12,
    "num_attention_heads": 6,
    "relative_attention": True,
    "position_buckets": 256,
    "pos_att_type": ["p2c", "c2p"],
    "position_biased_input": False,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
}

ARCHITECTURES = {
    "squeezenet1_1": convolutional(from_torchvision("squeezenet1_1")),
    "alexnet": convolutional(from_torchvision("alexnet")),
    "vgg11_bn": convolutional(from_torchvision("vgg11_bn")),
    "resnet34": convolutional(from_torchvision("resnet34")),
    "resnext50_32x4d": convolutional(from_torchvision("resnext50_32x4d")),
    "densenet121": convolutional(from_torchvision("densenet121")),
    "googlenet": convolutional(from_torchvision("googlenet", aux_logits=False, init_weights=False)),
    "inception_v3": convolutional(from_timm("inception_v3"), size=299),
    "mobilenet_v2": convolutional(from_torchvision("mobilenet_v2")),
    "mnasnet1_0": convolutional(from_torchvision("mnasnet1_0")),
    "shufflenet_v2_x1_0": convolutional(from_torchvision("shufflenet_v2_x1_0")),
    "efficientnet_b0": convolutional(from_torchvision("efficientnet_b0")),
    "regnet_y_400mf": convolutional(from_torchvision("regnet_y_400mf")),
    "convnext_tiny": convolutional(from_torchvision("convnext_tiny")),
    "convnextv2_atto": convolutional(from_timm("convnextv2_atto")),
    "ghostnet_100": convolutional(from_timm("ghostnet_100")),
    "mobilenetv4_conv_small": convolutional(from_timm("mobilenetv4_conv_small")),
    "tf_efficientnet_lite0": convolutional(from_timm("tf_efficientnet_lite0")),
    "resnest14d": convolutional(from_timm("resnest14d")),
    "vit_b_32": vision_transformer(from_torchvision("vit_b_32"), size=224),
    "swin_t": vision_transformer(from_torchvision("swin_t"), size=224),
    "deit_tiny": vision_transformer(from_timm("deit_tiny_distilled_patch16_224"), size=224),
    "eva02_tiny": vision_transformer(from_timm("eva02_tiny_patch14_224"), size=224),
    "levit_128s": vision_transformer(from_timm("levit_128s"), size=224),
    "mobilevit_xxs": vision_transformer(from_timm("mobilevit_xxs"), size=256),
    "poolformer_s12": vision_transformer(from_timm("poolformer_s12")),
    "clip_vision": vision_transformer(from_transformers("CLIPVisionModel"), "pixel_values", size=224),
    "dinov2_small": dinov2(),
    "bert": encoder("BertModel"),
    "roberta": encoder("RobertaForSequenceClassification"),
    "distilbert": encoder("DistilBertForQuestionAnswering"),
    "electra_small": encoder("ElectraModel"),
    "albert_base": encoder("AlbertModel", hidden_size=768, num_attention_heads=12, intermediate_size=3072),
    "mpnet": encoder("MPNetModel"),
    "deberta_v3_xsmall": encoder("DebertaV2Model", **DEBERTA_V3_XSMALL),
    "modernbert": encoder("ModernBertModel", "6 of 22 layers", num_hidden_layers=6),
    "t5_small": translator("T5ForConditionalGeneration"),
    "bart_base": translator("BartModel", **BART_BASE),
    "gpt2": decoder("GPT2LMHeadModel"),
    "opt_125m": decoder("OPTForCausalLM"),
    "pythia_70m": decoder("GPTNeoXForCausalLM", **PYTHIA_70M),
    "smollm2_135m": decoder("LlamaForCausalLM", **SMOLLM2_135M),
    "qwen2_500m": decoder("Qwen2ForCausalLM", "2 of 24 layers", **QWEN2_500M, num_hidden_layers=2),
    "whisper_tiny": whisper(),
    "wav2vec2": waveform("Wav2Vec2ForCTC"),
    "hubert": waveform("HubertModel"),
    "ast": spectrogram_transformer(),
    "lraspp": segmentation(from_torchvision("lraspp_mobilenet_v3_large", weights_backbone=None), "input"),
    "deeplabv3": segmentation(from_torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None)),
    "fcn_resnet50": segmentation(from_torchvision("fcn_resnet50", weights_backbone=None)),
    "segformer_b0": segmentation(from_transformers("SegformerForSemanticSegmentation"), "pixel_values"),
}
