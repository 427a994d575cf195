"""Draws faults from a seed, strikes with each at its moment, and checks what follows."""

import random
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from pathlib import Path

from benchmarks.faults import steps
from benchmarks.faults.checks import Checks
from benchmarks.faults.party import FAKETIME, Party
from benchmarks.faults.rig import BY, SITES, Rig, wait_for
from kinhash_protocol import limits

KINDS = ("kill", "freeze", "cut", "black hole", "slow link", "full disk", "clock")
_DOWN = KINDS[:4]


@dataclass(frozen=True)
class Fault:
    kind: str
    step: str
    moment: str
    site: str  # that takes the step; a new one joins
    at_coordinator: bool  # or else at that site
    seconds: float = 0.3
    amount: int = 0  # the bytes left on a full disk, or the seconds by which a clock is off

    def __str__(self) -> str:
        site = "a new site" if self.step == "joining" else self.site
        victim = "the coordinator" if self.at_coordinator else "that site"
        return f"{site} {self.step} ({self.moment}): {self.kind} at {victim} for {self.seconds:.1f} s"


@dataclass(frozen=True)
class Outcome:
    fault: Fault
    queries: float  # seconds from the fault's end until a query at every site names no missing site
    recovery: float  # until the step that was struck has ended too, and that site's answer page is whole
    naming: float | None  # how long a query took to name the site that was down
    answers: int  # that were checked


def draw(count: int, seed: int, among: Iterable[str] = steps.MOMENTS) -> list[Fault]:
    """Every kind meets every step on both sides before any does so twice. Kills count double."""
    chance = random.Random(seed)
    kinds = ["kill", *(kind for kind in KINDS if FAKETIME or kind != "clock")]
    cases = list(product(kinds, among, (False, True)))
    faults: list[Fault] = []
    while len(faults) < count:
        for kind, step, at_coordinator in chance.sample(cases, len(cases)):
            long = chance.random() < 0.2  # long enough for every timeout to pass
            seconds = limits.SILENCE_SECONDS + chance.uniform(0, 3) if long else chance.uniform(0.1, 1.5)
            spare = (
                0,
                4_096 * chance.randrange(125),
            )  # so that a step fails at its first write, or at a later one
            amount = chance.choice((-3_600, 3_600) if kind == "clock" else spare)
            moment, site = chance.choice(steps.MOMENTS[step]), chance.choice(SITES)
            faults.append(Fault(kind, step, moment, site, at_coordinator, seconds, amount))
    return faults[:count]


@contextmanager
def federation(folder: Path, *, own_disks: bool) -> Iterator[tuple[Rig, Checks]]:
    """Built, serving and checked."""
    with ExitStack() as stack:
        rig = Rig(folder, stack, own_disks=own_disks)
        checks = Checks(rig)
        steps.building(rig, SITES[0]).work()
        wait_for("the first build", checks.in_service)
        checks.everything()
        yield rig, checks


def strike(rig: Rig, checks: Checks, fault: Fault) -> Outcome:
    """A broken promise raises AssertionError."""
    answers, naming = checks.answers, None
    with ExitStack() as stack:
        user = stack.enter_context(ThreadPoolExecutor(1))
        stack.enter_context(checks.asking(0.05 if fault.step == "querying" else 1.0, fault.site))
        step = steps.prepare(rig, fault.step, fault.site, stack)
        victim = rig.hub if fault.at_coordinator else step.party
        work = user.submit(step.work)

        def back() -> bool:
            ended = work.done() and not work.result() and bool(step.ended())
            return ended and checks.in_service() and checks.page_is_whole(fault.site)

        wait_for(fault.moment, step.has_come.get(fault.moment, lambda: True), 0.02)
        with _struck(rig, fault, victim):
            end = time.monotonic() + fault.seconds
            if fault.kind == "clock":
                wait_for("service under a wrong clock", back)
                _check_clock(checks, victim, fault.amount)
            elif fault.kind in _DOWN and fault.at_coordinator:
                checks.local_answers(fault.site)
            elif fault.kind in _DOWN and fault.step == "querying":
                naming = checks.names_the_site_that_is_down(victim.name)
            time.sleep(max(0.0, end - time.monotonic()))
            end = time.monotonic()  # a process that starts again counts towards the recovery
        wait_for("queries to be whole", checks.queries_are_whole)
        queries = time.monotonic() - end
        wait_for("the step to end", back)
        recovery = time.monotonic() - end
    checks.everything(victim, errors_expected=fault.kind == "full disk")
    return Outcome(fault, queries, recovery, naming, checks.answers - answers)


@contextmanager
def _struck(rig: Rig, fault: Fault, victim: Party) -> Iterator[None]:
    own = rig.relays.get(victim.name, rig.relays["guest"])
    with ExitStack() as stack:
        match fault.kind:
            case "kill":
                rig.kill(victim)
                stack.callback(rig.start, victim)
            case "freeze":
                stack.enter_context(victim.frozen())
            case "full disk":
                stack.enter_context(victim.disk_full(fault.amount))
            case "clock":
                stack.enter_context(victim.clock_off(fault.amount))
            case _:
                for relay in rig.relays.values() if fault.at_coordinator else [own]:
                    links = {"cut": relay.cut, "black hole": relay.black_holed, "slow link": relay.slowed}
                    stack.enter_context(links[fault.kind]())
        yield


def _check_clock(checks: Checks, victim: Party, seconds: int) -> None:
    """The fault is real only if the process sees it."""
    if victim.name == "coordinator":
        victim.call("invite", site="nobody", by=BY)
    elif victim.name in SITES:
        checks.ask(victim.name)
    else:
        return  # a new site's one entry may be from before the fault
    off = datetime.fromisoformat(checks.note_audit(victim)[-1].at).timestamp() - time.time()
    assert abs(off - seconds) < 600, f"The clock is off by {off:.0f} s, not {seconds}."
