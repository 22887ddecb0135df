"""A model's code on a card, and the links of `runtime.executable`'s chain that differ there."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from firebrick.cuda import arguments, framework
from firebrick.cuda.card import Card, Event
from firebrick.cuda.function import CardFunction
from firebrick.cuda.manifest import Manifest
from firebrick.errors import DeviceError
from firebrick.graph import Graph, script
from firebrick.graph.frozen import frozen
from firebrick.runtime import misfit, tensors
from firebrick.runtime.driver import Driver
from firebrick.runtime.executable import Call, Caller, Executable, LoadedVariant
from firebrick.runtime.state import State

_PLAIN = (Tensor, torch.nn.Parameter)


class Kept(NamedTuple):
    """One tensor of a model's state. Another stream may read it only after `written`, if there is that."""

    tensor: Tensor
    written: Event | None


@frozen
class CardExecutable(Executable):
    card: Card
    loaded: Mapping[str, Tensor]  # the weights that scripts read

    def caller(self, threads: int, state: State, clocks: Mapping[Any, Any] | None = None) -> Caller:
        return CardCaller(self, threads, state, clocks)

    def held(self, arrays: Sequence[NDArray[Any]]) -> list[Any]:
        return [Kept(self.card.put(array), None) for array in arrays]

    def exported(self, values: Sequence[Any]) -> list[NDArray[Any]]:
        with self.card:
            return [self.card.get(tensor) for tensor in _awaited(values, self.card)]


def load_executable(graph: Graph, ptx: bytes, listing: Sequence[Any], card: Card) -> CardExecutable:
    """`listing` holds each variant's manifests and script, as JSON values."""
    module, weight = card.module(ptx), functools.cache(lambda name: card.put(graph.weights[name]))
    variants, loaded = [], {}
    with torch.inference_mode(False):
        for variant in listing:
            functions = [
                CardFunction(card, module, Manifest(**each), weight) for each in variant["functions"]
            ]
            steps = script.decode(variant["script"])
            variants.append(LoadedVariant(functions, steps))
            for step in script.all_steps(steps.main) if steps else ():
                if isinstance(step, script.Load):
                    loaded[step.weight] = weight(step.weight)
            for function in functions:
                function.capture()
    return CardExecutable(graph, variants, card, loaded)


def _awaited(values: Sequence[Kept], card: Card) -> list[Tensor]:
    """The state, made ready for the current stream."""
    stream = framework.current_stream(card.index)
    if card.is_capturing(stream):
        raise DeviceError(
            "The stream is capturing a CUDA graph, whose replays would not advance the model's state.\n"
            "Call the model outside the capture."
        )
    for event in {kept.written for kept in values if kept.written}:
        event.precede(stream)
    for kept in values:
        framework.keep_for_current_stream(kept.tensor)
    return [kept.tensor for kept in values]


@frozen
class CardCaller(Caller):
    executable: CardExecutable

    def flat_call(self) -> Call:
        card, count = self.executable.card, len(self.state.values)
        call = self._natively(self._converting())

        def in_order(*values: Any) -> tuple[Any, ...]:
            with card:
                results = call(*values[:-count], *_awaited(values[-count:], card))
                written = Event(card)
                written.record(framework.current_stream(card.index))
            return (*results[:-count], *(Kept(tensor, written) for tensor in results[-count:]))

        return self.state.threaded_through(in_order) if count else call

    def _direct(self, function: Any, otherwise: Call, bare: bool) -> Call:
        run, device, device_of = self._entry(function), self.executable.card.device, tensors.device_of
        dtypes = [getattr(torch, name) for name in function.manifest.parameters]
        takes_inputs = bool(self.executable.graph.signature.inputs)  # with none, results are arrays

        def direct(*args: Any, **kwargs: Any) -> Any:
            if kwargs or len(args) != len(dtypes) or not takes_inputs:
                return otherwise(*args, **kwargs)
            for x, dtype in zip(args, dtypes):
                if type(x) not in _PLAIN or x.dtype is not dtype or device_of(x) != device:
                    return otherwise(*args)
                dense = x.layout is torch.strided and not x.is_nested and x.is_contiguous()
                if not dense or x.is_neg() or not x.data_ptr():
                    return otherwise(*args)
            results = run(*args)
            return otherwise(*args) if results is None else results[0] if bare else results

        return direct

    def _driver(self, program: script.Script, entries: Sequence[Call]) -> Call:
        loaded = self.executable.loaded
        driver = Driver(program, entries, loaded, self.executable.card)

        def drive(*values: Any) -> Any:
            for tensor in loaded.values():
                framework.keep_for_current_stream(tensor)
            return driver(*values)

        return drive

    def _converting(self) -> Call:
        graph, card, count = self.executable.graph, self.executable.card, self._result_count
        specs, runs = graph.signature.inputs, self._runs()

        def convert(*values: Any) -> tuple[Any, ...]:
            given = [arguments.located(value, spec, card) for value, spec in zip(values, specs)]
            clean = [arguments.normalise(each, spec, card) for each, spec in zip(given, specs)]
            for run, written in runs:
                results = run(*clean, *values[len(specs) :])
                if results is None:
                    continue
                for position in written:
                    arguments.check_writable(position, given, values[position], specs)
                for position, new in zip(written, results[count:]):
                    arguments.write_back(values[position], given[position], new, card)
                exposed = results[:count]
                if not any(isinstance(value, Tensor) for value in values[: len(specs)]):
                    exposed = map(card.get, exposed)
                return (*exposed, *results[count + len(written) :])
            raise misfit.explain(graph, [tuple(each.shape) for each in given])

        return convert
