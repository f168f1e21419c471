"""Checks and times the sweep's cases. Its series are short, since there are hundreds of them."""

from __future__ import annotations

import functools
import importlib.util
import queue
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch

from ...errors import XkernError
from ...plugin import Device
from ...runtime.devices import use
from ..arenas import Arena
from ..case import Case, Result
from ..timing import Series, alternate, compared, failure
from ..torch_arena import EagerArena, TorchArena
from . import interfaces
from .draws import MOST_BYTES, is_huge
from .interfaces import each_array

# A series calls once on each set of inputs. It has enough sets to read or write this many times
# the bytes of the largest case that is not huge.
_SERIES_LENGTH, _MOST_SETS = 1.25, 32
_NUMPY_SERIES_BYTES, _MOST_NUMPY_CALLS = 2e6, 8
_FAR_BEHIND, _NOISE_SECONDS = 3, 1e-2
_CASES_PER_REPORT = 40
_VIEWS = {"cupy": interfaces.as_cupy, "xk.Array": interfaces.as_own}

Sets = Sequence[Sequence[Any]]
Peers = Mapping[str, Callable[..., Any]]


def lacking(interface: str, device: Device) -> str | None:
    """Why `interface` cannot be timed here."""
    if interface in ("graph", "cupy") and not TorchArena.serves(device):
        return f"it needs a GPU that PyTorch sees, and the device is {device.name}"
    if interface == "cupy" and not importlib.util.find_spec("cupy"):
        return "CuPy is not installed"
    return None


class Sweep:
    def __init__(
        self, device: Device, wanted: Sequence[str], pairs: int, most_bytes: float = MOST_BYTES
    ) -> None:
        """A case of more than `most_bytes` is huge."""
        self.device, self.wanted, self.pairs, self.most_bytes = device, wanted, pairs, most_bytes
        self.clock = EagerArena(device)
        self.graphs = TorchArena(device) if "graph" in wanted else None
        self.room_for_a_huge_case = threading.Lock()

    def results(self, cases: Sequence[tuple[str, Case]], jobs: int) -> Iterator[Result]:
        """First every case is called once, `jobs` at a time, and then each is timed alone.

        The first calls compile our kernels, and cuDNN's. PyTorch keeps the latter for the thread
        that asked, so a case is timed in the thread that first called it.
        """
        started = time.perf_counter()
        with ExitStack() as stack, warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # Of each kernel that refuses a case.
            idle: queue.SimpleQueue[ThreadPoolExecutor] = queue.SimpleQueue()
            for _ in range(jobs):
                idle.put(stack.enter_context(ThreadPoolExecutor(1)))
            work = []
            for number, (op, case) in enumerate(cases, 1):
                thread = idle.get()
                peers = thread.submit(self._first_calls, case)
                peers.add_done_callback(functools.partial(lambda own, _: idle.put(own), thread))
                work.append((op, case, thread, peers))
                _progress("compiling", number, len(cases), started)
            wait([peers for *_, peers in work])
            # What so many calls left in PyTorch's cache cannot be reclaimed during a capture.
            torch.cuda.empty_cache()
            for number, (op, case, thread, peers) in enumerate(work, 1):
                for result in thread.submit(self._measure, case, peers.result()).result():
                    yield result._replace(op=op)
                _progress("timed", number, len(work), started)

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        place = self.clock.place
        with use(self.device), torch.cuda.device(-1 if place.index is None else place):
            yield

    def _first_calls(self, case: Case) -> Peers:
        """Gives the peers that take the case."""
        peers = {}
        room = self.room_for_a_huge_case if is_huge(case, self.most_bytes) else nullcontext()
        # Timing meets an error again, and notes it.
        with room, self._on_device(), suppress(XkernError, torch.cuda.OutOfMemoryError):
            inputs = case.inputs(self.clock)
            case.ours(*inputs)
            inputs = case.for_peers(*inputs)
            for name, peer in case.peers["eager"].items():
                with suppress(RuntimeError, ValueError):
                    peer(*inputs)
                    peers[name] = peer
        return peers

    def _measure(self, case: Case, peers: Peers) -> list[Result]:
        # A huge case would spend seconds on its copies to and from the host.
        huge = is_huge(case, self.most_bytes)
        wanted = [name for name in self.wanted if name != "numpy" or not huge]
        try:
            with self._on_device(), case.torch_settings(), ExitStack() as afterwards:
                # A kernel's fault may reach PyTorch first, and must not pass for a peer's refusal.
                afterwards.callback(self.device.synchronize)
                results = self._timed(case, peers, wanted) if wanted else {}
        except XkernError as error:
            failed = Result(case.name, right=False, notes=(failure("xkern", error),))
            results = dict.fromkeys(wanted, failed)
        except RuntimeError as error:
            results = dict.fromkeys(wanted, Result(case.name, notes=(failure("PyTorch", error),)))
        return [results[interface]._replace(interface=interface) for interface in wanted]

    def _timed(self, case: Case, peers: Peers, wanted: Sequence[str]) -> dict[str, Result]:
        count = min(
            int(_SERIES_LENGTH * self.most_bytes // case.bytes) + 1,
            _MOST_SETS if self.clock.place.index is not None else 1,
        )
        sets = [case.inputs(self.clock) for _ in range(count)]
        peer_sets = [case.for_peers(*inputs) for inputs in sets]
        peers = self._contenders(peers, peer_sets[0])
        checked, wrong = case.ours(*sets[0]), Result(case.name, right=False)
        results = dict.fromkeys(wanted, wrong)
        if not case.is_right(self.clock, sets[0], checked):
            return results

        def is_right(inputs: Sequence[Any]) -> bool:
            result = self._each(interfaces.as_tensor, case.ours(*inputs))
            return _same_bits(result, checked) or case.is_right(self.clock, sets[0], result)

        if self.graphs:
            results |= _race(self.graphs, case, {"graph": sets}, peers, peer_sets, self.pairs)
        views = {"torch": sets} if "torch" in wanted else {}
        for name, view in _VIEWS.items():
            if name in wanted and is_right((viewed := self._each(view, sets))[0]):
                views[name] = viewed
        if views:
            results |= _race(self.clock, case, views, peers, peer_sets, self.pairs)
        if "numpy" in wanted and is_right(arrays := self._each(interfaces.as_numpy, sets[0])):
            calls = min(int(_NUMPY_SERIES_BYTES // case.bytes) + 1, _MOST_NUMPY_CALLS)
            theirs = arrays
            if any(a is not b for a, b in zip(sets[0], peer_sets[0], strict=False)):
                theirs = self._each(interfaces.as_numpy, peer_sets[0])
            # Copies take most of the time, so only the peer that won already is timed again.
            best = next((each.peer for each in reversed(results.values()) if each.peer), None)
            copying = {
                name: interfaces.by_hand(peer, self.clock.place)
                for name, peer in peers.items()
                if best in (None, name)
            }
            ours = {"numpy": [arrays] * calls}
            results |= _race(self.clock, case, ours, copying, [theirs] * calls, self.pairs)
        return results

    def _contenders(self, peers: Peers, inputs: Sequence[Any]) -> Peers:
        """Without those that one call shows to be far behind. Some would take seconds to time."""
        if len(peers) < 2:
            return peers
        seconds = {
            name: self.clock.record(functools.partial(peer, *inputs))()()
            for name, peer in peers.items()
        }
        limit = _FAR_BEHIND * min(seconds.values()) + _NOISE_SECONDS
        return {name: peer for name, peer in peers.items() if seconds[name] <= limit}

    def _each(self, view: Callable[[Any, Device], Any], value: Any) -> Any:
        return each_array(lambda array: view(array, self.device), value)


def _progress(verb: str, done: int, count: int, started: float) -> None:
    if done == count or not done % _CASES_PER_REPORT:
        seconds = time.perf_counter() - started
        print(f"{verb} {done} of {count} cases, {seconds:.1f} s", file=sys.stderr, flush=True)


def _race(
    arena: Arena, case: Case, ours: Mapping[str, Sets], peers: Peers, peer_sets: Sets, pairs: int
) -> dict[str, Result]:
    """Times our op on each interface's sets, in alternation with the peers."""

    def series(function: Callable[..., Any], sets: Sets) -> Series:
        def calls() -> None:
            for inputs in sets:
                function(*inputs)

        return Series(arena.record(calls), len(sets), replays=1)

    sides = [series(case.ours, sets) for sets in ours.values()]
    times = alternate([*sides, *(series(peer, peer_sets) for peer in peers.values())], pairs, 1)
    theirs = dict(zip(peers, times[len(ours) :], strict=True))
    return {name: compared(case, own, theirs) for name, own in zip(ours, times, strict=False)}


def _same_bits(first: Any, second: Any) -> bool:
    ones: list[torch.Tensor] = []
    others: list[torch.Tensor] = []
    each_array(ones.append, first)
    each_array(others.append, second)
    return all(map(torch.equal, ones, others))
