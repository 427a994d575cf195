"""What must hold during and after every fault."""

import math
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from benchmarks.faults.party import Party
from benchmarks.faults.rig import BY, COLUMNS, RECORDS, SITES, STUDY, TWINS, Rig
from kinhash_protocol import audit_chain
from kinhash_protocol.errors import UnavailableError
from platform_node.maths.accounting import cost_of, epsilon_of


class Checks:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._twins = count()
        self._results: list[tuple[int, dict[str, int], Any]] = []
        self._settled = dict(rig.versions)  # no answer may come from older data than this
        self._logs: dict[str, list[audit_chain.Entry]] = {}
        self.answers = 0

    def ask(self, site: str) -> list[str]:
        """Search for a twin, keep the result to be checked, and return the sites that it names as missing."""
        twin, oldest = next(self._twins) % len(TWINS), self._settled
        subject = TWINS.iloc[twin].to_dict()
        result = self._rig.nodes[site].call("similar", study=STUDY.name, subject=subject, k=len(SITES), by=BY)
        self._rig.acknowledged[site, "ask"] += 1
        self._results.append((twin, oldest, result))
        return list(result["missing_sites"])

    @contextmanager
    def asking(self, pause: float) -> Iterator[None]:
        """Every site keeps asking. It may be told to try again, but never anything wrong."""
        stop = threading.Event()

        def keep_asking(site: str) -> None:
            while not stop.wait(pause):
                with suppress(UnavailableError):
                    self.ask(site)

        with ThreadPoolExecutor(len(SITES)) as pool:
            askers = [pool.submit(keep_asking, site) for site in SITES]
            try:
                yield
            finally:
                stop.set()
        for asker in askers:
            asker.result()

    def queries_are_whole(self) -> bool:
        return not any(map(self.ask, SITES))

    def in_service(self) -> bool:
        """With the newest build and data."""
        return all(map(self._rig.serves, SITES)) and self.queries_are_whole()

    def names_the_site_that_is_down(self, down: str) -> float:
        """Returns the seconds that the query took."""
        started = time.monotonic()
        missing = self.ask(next(site for site in SITES if site != down))
        assert missing == [down], f"With {down} down, a query named {missing}."
        return time.monotonic() - started

    def local_answers(self, site: str) -> tuple[Any, ...]:
        """These need no coordinator."""
        node, request = self._rig.nodes[site], {"study": STUDY.name, "by": BY}
        filled = node.call("fill", columns=None, rounded=True, **request)["arrays"]
        clusters = node.call("cluster", k=3, fit_by_k=False, **request)["arrays"]
        (row,) = node.call("predict", subject={"c1": 2}, columns=["c0"], method="model", **request)[
            "predictions"
        ]
        self._rig.acknowledged.update([(site, "fill"), (site, "cluster")])
        assert filled["values"].shape == (RECORDS, len(COLUMNS))
        # One contribution that was lost, repeated or masked differently would spoil both of these.
        assert abs(row["value"] - 2) < 0.5, f"The model at {site} gives {row['value']} in place of 2."
        assert abs(clusters["sizes"].sum() / (len(SITES) * RECORDS) - 1) < 0.15, "The clusters lost people."
        return clusters["sizes"].tolist(), clusters["profiles"].tolist()

    def note_audit(self, party: Party, *, whole: bool = False) -> list[audit_chain.Entry]:
        """The log still holds what was seen before. Reading it `whole` also verifies its chain."""
        seen = self._logs.get(party.name, [])
        start = 0 if whole else max(len(seen) - 1, 0)
        log = seen[:start] + [
            audit_chain.Entry(*each) for each in party.call("audit", after=start, most=10**7)
        ]
        assert log[: len(seen)] == seen, f"The audit log of {party.name} lost or changed an entry."
        if whole:
            audit_chain.verify(log)
        self._logs[party.name] = log
        return log

    def everything(self, victim: Party | None = None, *, errors_expected: bool = False) -> None:
        """For when service is back and nothing is under way."""
        rig = self._rig
        self._settled = dict(rig.versions)
        assert self.in_service(), "Service came back, and went again."
        logs = {
            name: self.note_audit(each, whole=victim in (each, None)) for name, each in rig.parties.items()
        }
        logged = Counter((name, entry.action) for name, log in logs.items() for entry in log)
        assert not (lost := rig.acknowledged - logged), f"Audit entries were lost: {lost}"
        approvals = [(each.actor, each.detail) for each in logs["coordinator"] if each.action == "approve"]
        given = [(site, build) for site in SITES for build in rig.builds]
        assert sorted(approvals) == sorted(given), "An approval was lost or counted twice."
        joined = [entry.actor for entry in logs["coordinator"] if entry.action == "join"]
        assert len(joined) == len(set(joined)), "A site joined twice."
        self._answers_were_right(logs)
        first, *others = map(self.local_answers, SITES)
        assert all(other == first for other in others), "The sites hold different models."
        for site, party in rig.nodes.items():
            self._privacy_was_spent_once(party, logs[site])
            kept = list(party.home.path.glob("builds/*/*"))
            assert len(kept) == 3, f"{site} holds {len(kept)} sets of arrays, not records, model and index."
        for name, party in rig.parties.items():
            errors = party.new_errors()
            assert not errors or (errors_expected and party is victim), f"{name} logged {errors}"

    def _answers_were_right(self, logs: dict[str, list[audit_chain.Entry]]) -> None:
        stems = {
            site: {entry.detail.rpartition(" ")[2] for entry in logs[site] if entry.action == "answer"}
            for site in SITES
        }
        while self._results:
            twin, oldest, result = self._results.pop()
            same = [match for match in result["matches"] if match["similarity"] == 1]
            answered = sorted(set(SITES) - set(result["missing_sites"]))
            assert sorted(match["site"] for match in same) == answered, f"A twin was not found: {result}"
            for site, reference in ((match["site"], match["reference"]) for match in same):
                assert re.split("[:-]", reference)[1] in stems[site], f"{site} has no entry for {reference}."
                found = self._rig.nodes[site].call("resolve", text=reference, by=BY)["id"]
                right = [f"{site}/{each}/{twin}" for each in range(oldest[site], self._settled[site] + 1)]
                assert found in right, f"A query found {found} in place of one of {right}."
            self.answers += 1

    def _privacy_was_spent_once(self, party: Party, log: list[audit_chain.Entry]) -> None:
        builds = len(self._rig.builds)
        sums = [entry.detail for entry in log if entry.action == "sum"]
        rounds = [int(re.findall(r"\d+", detail)[0]) for detail in sums]
        assert rounds == list(range(1, max(rounds) + 1)) * builds, f"{party.name} paid for rounds {rounds}."
        shares = sum(float(re.findall(r"([\d.]+)% of the budget", detail)[0]) for detail in sums)
        assert shares <= 100 * builds + 0.005 * len(sums), f"{party.name} spent {shares}% in {builds} builds."
        total = party.call("status")["total_epsilon"]
        assert math.isclose(total, epsilon_of(builds * cost_of(STUDY.epsilon))), f"Total epsilon is {total}."
