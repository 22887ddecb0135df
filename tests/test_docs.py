"""Runs the Python in the manual. The blocks of a page share their names, and the tests in them are called.

A block that cannot run here comes after a comment, `<!-- not run: why -->`.
"""

import inspect
import re
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
import torch

import firebrick
from firebrick.ops import families  # noqa: F401 - every operator is registered before a page adds its own
from firebrick.ops.registry import OPERATORS

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\s*)?```python\n(.*?)```", re.DOTALL)


def code_of(page):
    """Its blocks, at the lines where they stand, so that a traceback points into the page."""
    text = page.read_text()
    runnable = (block for block in BLOCK.finditer(text) if not block[1])
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in runnable]


class Gate(torch.nn.Module):
    def forward(self, x, style=None):
        return x.sigmoid() if style is None else x * style.mean()


class Vocoder(torch.nn.Module):
    def forward(self, frames, pitch, speaker):
        return frames.mean(1) * pitch + speaker.mean(1)


def readers_own(code):
    """The names and the files that pages take the reader to have."""
    x, long = torch.randn(2, 4), torch.randn(9, 4)
    for name in set(re.findall(r'firebrick\.load\("(.*?)"', code)):
        if f'save("{name}")' not in code:
            firebrick.compile(Gate().eval(), (x,)).save(name)
    if "vocoder.ts" in code:
        torch.jit.script(Vocoder().eval()).save("vocoder.ts")
    names = {"firebrick": firebrick, "torch": torch, "nn": torch.nn, "module": Gate().eval()}
    return names | {"x": x, "short": x, "long": long, "first": {"x": x}, "second": {"x": long}}


PAGES = [page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]) if code_of(page)]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = code_of(page)
    module = types.ModuleType(f"manual_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    names = vars(module)
    names |= readers_own("".join(blocks))
    with mock.patch.dict(OPERATORS):
        for block in blocks:
            exec(compile(block, page, "exec"), names)
        for test in [value for name, value in names.items() if name.startswith("test_")]:
            test(*map(request.getfixturevalue, inspect.signature(test).parameters))


def test_the_reference_covers_the_public_interface():
    reference = (ROOT / "docs" / "api.md").read_text()
    members = [f"model.{name}" for name in dir(firebrick.Model) if name[0] != "_" and name != "with_probe"]
    assert [name for name in (*firebrick.__all__, *members) if f"`{name}" not in reference] == []
    for function in (firebrick.compile, firebrick.load, firebrick.Input):
        (listed,) = re.findall(rf"`{function.__name__}\((.*?)\)`\n", reference)
        assert re.findall(r"(?:^|, )(\w+)", listed) == list(inspect.signature(function).parameters)


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!\w+://)([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
