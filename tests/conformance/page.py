"""The text of docs/operators.md."""

import textwrap

import torch

from tests.conformance.judge import VERDICTS

MEANINGS = {
    "native": "Every sample compiles to machine code, which needs no torch.",
    "fallback": "Some sample runs in torch, inside the model. `model.fallbacks` names what does.",
    "refused": "Some sample raises a `firebrick.Error`.",
    "wrong": "Some sample gives another result than eager, or crashes.",
}

PAGE = """\
# Operators

`make conformance` writes this page. It takes each operator of torch {version}'s own test database (`op_db`)
that accepts float32 on the CPU, compiles {samples}
at their fixed shapes, and compares the results with eager PyTorch. Random and uninitialised results are
compared by type and shape only.

| Verdict | Operators | Share | Meaning |
|---|--:|--:|---|
{summary}

To check a few operators, run `python -m tests.conformance 'linalg.*' flip`. `--dtype` chooses another type,
and `--samples 8` takes a seeded few. To add an operator, write a lowering in `src/firebrick/ops/`, or name
torch's decomposition of it in `src/firebrick/capture/decompositions.py`.

## Where torch leaves a choice

| Case | Firebrick |
|---|---|
| Equal values in `topk`, `kthvalue`, `median`, or `sort` without `stable` | The order is stable |
| Several writes to one place in `index_put` or `scatter` | The last one stays |
| `empty` and its kin | Zeros |
| Nearest resizing, where eager's rounding depends on the layout | As for a contiguous image |

## Left to torch

| Operator | What torch runs |
|---|---|
{fallback}

## Refused

| Operator | Error |
|---|---|
{refused}

## Native

{native}
"""


def page(outcomes, limit):
    named = {v: sorted(name for name, outcome in outcomes.items() if outcome.verdict == v) for v in VERDICTS}

    def rows(verdict):
        details = (outcomes[name].detail.splitlines()[0].replace("|", "\\|") for name in named[verdict])
        return "\n".join(f"| `{n}` | {textwrap.shorten(d, 160)} |" for n, d in zip(named[verdict], details))

    return PAGE.format(
        version=torch.__version__.partition("+")[0],
        samples=f"a seeded choice of up to {limit} of its samples" if limit else "all its samples",
        summary="\n".join(
            f"| {v} | {len(named[v])} | {len(named[v]) / len(outcomes):.1%} | {MEANINGS[v]} |"
            for v in VERDICTS
        ),
        fallback=rows("fallback"),
        refused=rows("refused"),
        native=textwrap.fill(", ".join(f"`{name}`" for name in named["native"]), 110),
    )
