"""Times two checkouts turn by turn, and says which workloads have become slower."""

import json
import statistics
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from pin import GateError

ALLOWED = 1.25
PLANTED_SLOWDOWN = 1.5
TURNS = 4
# A workload over one of these ratios is timed again in two new processes, since the layout of
# memory can hold one process back for its whole life.
RETIMED_ABOVE = [1.12, 1.18, ALLOWED, ALLOWED]


@contextmanager
def worker_in(checkout):
    """Gives a function that sends one request to a new `worker.py`."""
    command = [sys.executable, str(Path(__file__).with_name("worker.py")), str(checkout)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as process:

        def ask(*request):
            try:
                process.stdin.write(f"{json.dumps(request)}\n".encode())
                return json.loads(process.stdout.readline())
            except (BrokenPipeError, json.JSONDecodeError):
                asked = " ".join(map(str, request[:2]))
                raise GateError(f"{checkout} failed to {asked}. Its error is above.") from None

        yield ask


class Comparison:
    """`pins` gives each workload's earlier checkout. `planted` names one to slow on purpose."""

    def __init__(self, checkout, pins, names=(), planted=None):
        self.checkout, self.pins, self.planted = checkout, pins, planted
        self.turns = defaultdict(list)  # by workload: (the pin's seconds, the checkout's)
        with worker_in(checkout) as current:
            known = current("describe")["names"]
            if unknown := sorted({*names, planted} - {*known, None}):
                raise GateError(f"No workload is {unknown[0]!r}. There are: {', '.join(known)}.")
            self.names = list(names or known)
            for name in self.names:
                current("prepare", name)
            described = current("describe")
            self._time(current, self.names)
        self.processor = described["processor"]
        self.unwatched_kernels = [] if names else described["unused"]
        for limit in RETIMED_ABOVE:
            if suspects := self.above(limit):
                with worker_in(checkout) as current:
                    for name in suspects:
                        current("prepare", name)
                    self._time(current, suspects)

    def _time(self, current, names):
        for pin in dict.fromkeys(map(self.pins, names)):
            with worker_in(pin) as earlier:
                known = earlier("describe")["names"]
                shared = [name for name in names if self.pins(name) == pin and name in known]
                for name in shared:
                    earlier("prepare", name)
                for turn in range(TURNS):
                    for name in shared:
                        self._take_turn(earlier, current, name, turn)

    def _take_turn(self, earlier, current, name, turn):
        slowdowns = {earlier: 1, current: PLANTED_SLOWDOWN if name == self.planted else 1}
        order = (earlier, current) if turn % 4 < 2 else (current, earlier)
        seconds = {side: side("time", name, turn, slowdowns[side]) for side in order}
        self.turns[name].append((seconds[earlier], seconds[current]))

    def ratio(self, name):
        return statistics.median(now / then for then, now in self.turns[name])

    def above(self, limit):
        return [name for name in self.turns if self.ratio(name) > limit]

    def faults(self):
        if slower := self.above(ALLOWED):
            yield f"Over {ALLOWED}x slower: {', '.join(slower)}. If that is meant, move the pin."
        if not self.turns:
            yield "Nothing was compared, as the pin has none of these workloads. Move the pin."
        if self.unwatched_kernels:
            yield f"No workload calls {', '.join(self.unwatched_kernels)}. Add one in workloads/."

    def __str__(self):
        lines = [f"{self.processor:<46}{'pin, ms':>10}{'now, ms':>10}{'ratio':>8}"]
        for name in self.names:
            if name not in self.turns:
                lines.append(f"  {name:<44}{'new':>28}")
                continue
            then, now = (
                1e3 * statistics.median(own) for own in zip(*self.turns[name], strict=True)
            )
            mark = "  SLOWER" * (self.ratio(name) > ALLOWED)
            lines.append(f"  {name:<44}{then:10.2f}{now:10.2f}{self.ratio(name):8.2f}{mark}")
        return "\n".join([*lines, *self.faults()])
