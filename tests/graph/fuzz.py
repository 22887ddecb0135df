"""Loads and calls a file after changing one value of its graph, under a valid checksum.

`python -m tests.graph.fuzz MODEL.brick [COUNT]` tries a seeded sample of the changes, or all of them.
"""

import os
import random
import resource
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import firebrick
from firebrick.cli.arrays import call_arguments
from firebrick.cli.bench import synthetic_inputs
from tests.graph.samples import document_of, places, with_document

OUTCOMES = ["ran", "refused", "raised", "failed"]  # by the exit status of an attempt
INTEGERS = [-1, 0, 1, 2, 5, -7, 2**31, 2**62, -(2**63)]
OTHERS = [None, True, 0.5, [], {"text": "x"}, {"dtype": "int8"}]


def changes(variants, names):
    """Each place in the graph, with values that might get past the reader."""
    for holder, key in places(variants):
        value = holder[key]
        if key == "source" or isinstance(value, dict):
            continue
        if isinstance(value, list):
            alike = [value[1:], value + value[-1:], value[::-1]]
        else:
            alike = names if isinstance(value, str) else INTEGERS
        yield from ((holder, key, new) for new in (*alike, *OTHERS) if repr(new) != repr(value))


def attempt(path, args, kwargs):
    # A changed size may ask for any amount of memory or time, which is no fault.
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    try:
        model = firebrick.load(path, threads=1)
    except firebrick.FormatError:
        return "refused"
    try:
        model(*args, **kwargs)
    except (firebrick.Error, MemoryError):
        return "raised"
    return "ran"


def in_child(work, *arguments):
    """The outcome of work that may crash."""
    if (child := os.fork()) == 0:
        try:
            os._exit(OUTCOMES.index(work(*arguments)))
        except BaseException:
            traceback.print_exc(limit=-3)
            os._exit(OUTCOMES.index("failed"))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return OUTCOMES[status] if 0 <= status < len(OUTCOMES) else f"died with {status}"


def fuzz(original: Path, scratch: Path, count: int | None) -> Counter:
    content = original.read_bytes()
    graph = firebrick.load(original).graph  # also imports the compiler, once for all the children
    args, kwargs = call_arguments(graph.signature, synthetic_inputs(graph))
    document = document_of(content) | {"probe": None}  # or the probe would stop most changes short of a call
    body = graph.variants[0].body
    names = [*graph.weights, *body.parameters, *(name for node in body.nodes for name in node.results)]
    candidates = list(changes(document["variants"], names))
    random.Random(0).shuffle(candidates)

    outcomes = Counter()
    for holder, key, new in candidates[:count]:
        old, holder[key] = holder[key], new
        scratch.write_bytes(with_document(content, document))
        holder[key] = old
        outcome = in_child(attempt, scratch, args, kwargs)
        if outcome not in OUTCOMES[:-1]:
            print(f"{outcome}: {key!r} set to {new!r:.80} in {holder!r:.200}", file=sys.stderr)
        outcomes[outcome] += 1
    return outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CACHE_HOME"] = directory
        count = int(sys.argv[2]) if sys.argv[2:] else None
        print(dict(fuzz(Path(sys.argv[1]), Path(directory, "changed.brick"), count)))
