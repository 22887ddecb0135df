"""Rank sentences by closeness to the first: `python examples/embed_sentences.py [SENTENCE ...]`."""

import sys

import torch
from transformers import AutoModel, AutoTokenizer

import firebrick

NAME = "sentence-transformers/all-MiniLM-L6-v2"
MAX_SENTENCES, MAX_TOKENS = 16, 128
SENTENCES = [
    "How do I stop the robot?",
    "Rain is likely this afternoon.",
    "Press the red button on its back, and the machine halts at once.",
    "Lunch?",
]


class Embedder(torch.nn.Module):
    """The mean of a sentence's token vectors, scaled to unit length."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(NAME)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        vectors = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((vectors * mask[..., None]).sum(1))


def main(sentences: list[str]) -> None:
    embedder = Embedder().eval()
    text = firebrick.Input(
        min_shape=(1, 2), opt_shape=(4, 32), max_shape=(MAX_SENTENCES, MAX_TOKENS), dtype=torch.int64
    )
    model = firebrick.compile(embedder, (text, text))

    tokenizer = AutoTokenizer.from_pretrained(NAME)
    batch = tokenizer(sentences, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
    vectors = model(batch.input_ids, batch.attention_mask)

    for closeness, sentence in sorted(zip((vectors @ vectors[0]).tolist(), sentences), reverse=True):
        print(f"{closeness:6.3f}  {sentence}")
    with torch.no_grad():
        difference = (vectors - embedder(batch.input_ids, batch.attention_mask)).abs().max()
    print(f"Largest difference from PyTorch: {difference:.1e}")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
