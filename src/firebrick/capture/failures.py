"""Torch's reasons for failing to trace a model, as errors that name the user's line and the remedy."""

from __future__ import annotations

from firebrick.capture import places
from firebrick.errors import CompileError

# A fragment of torch's error, what it means, and the remedy.
_KNOWN = (
    (
        ("GuardOnDataDependentSymNode", "DataDependentOutputException", "got FakeTensor"),
        "Python needs the value of a tensor there, as in `if x.sum() > 0`",
        "Use torch.where or torch.cond for a branch and torch.while_loop for a loop, or state the fact "
        "with torch._check.",
    ),
    (
        (".numpy() is not supported", "Cannot access data pointer", "__array__"),
        "the tensor's data leaves torch there",
        "Write that step with torch's operators, or move it out of the compiled function.",
    ),
)


def uncapturable(error: Exception) -> CompileError:
    text = f"{type(error).__name__}: {error}".strip()
    cause, remedy = next(
        ((cause, remedy) for fragments, cause, remedy in _KNOWN if any(f in text for f in fragments)),
        (
            text.split("\n\n")[0].rstrip("."),
            "Rewrite that step so that torch.export can trace it, or move it out of the compiled function.",
        ),
    )
    return CompileError(f"The model cannot be captured{places.at(places.of_error(error))}: {cause}. {remedy}")
