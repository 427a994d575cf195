"""What must hold during and after every fault."""

import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from benchmarks.faults import releases
from benchmarks.faults.party import CLINICIAN, Party
from benchmarks.faults.rig import (
    BY,
    COLUMNS,
    KEEPER,
    MARKED,
    RECORDS,
    SITES,
    STUDY,
    TWINS,
    Rig,
    page_is_whole,
    twin_id,
)
from kinhash_protocol import audit_chain
from kinhash_protocol.errors import UnavailableError

Logs = dict[str, list[audit_chain.Entry]]


class Checks:
    """Asks queries, keeps what it has seen, and raises AssertionError at a broken promise."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._twins = count()
        self._searches: list[tuple[str, int, Any]] = []
        self._settled = len(rig.builds)  # until there is another proposal, answers come from this build
        self._means: dict[tuple[object, ...], set[float | None]] = {}
        self._uploads: dict[tuple[str, str], bytes] = {}
        self._logs: Logs = {}
        self._checked_referrals = 0
        self.answers = 0

    def ask(self, site: str) -> list[str]:
        """Search and predict for a twin. Returns the sites that either result names as missing."""
        twin = next(self._twins) % len(TWINS)
        found = self._query(site, "similar", subject=TWINS.iloc[twin].to_dict(), k=2 * len(SITES))
        self._searches.append((site, twin, found))
        return sorted({*found["missing_sites"], *self._predict(site, twin)})

    def _predict(self, site: str, twin: int) -> list[str]:
        build, subject = self._settled, TWINS.iloc[twin].to_dict()
        result = self._query(site, "predict", subject=subject, columns=["c0"], method="neighbours")
        if build == self._rig.proposals:
            key = (build, site, twin, *sorted(result["missing_sites"]))
            self._means.setdefault(key, set()).add(result["predictions"][0]["neighbour_mean"])
            self.answers += 1
        return list(result["missing_sites"])

    def _query(self, site: str, command: str, **arguments: Any) -> Any:
        result = self._rig.nodes[site].call(command, study=STUDY.name, by=BY, **arguments)
        self._rig.acknowledged[site, "ask"] += 1
        return result

    @contextmanager
    def asking(self, pause: float, clinician_at: str) -> Iterator[None]:
        """Every site keeps asking, one of them at its pages too. None may be told anything wrong."""
        stop = threading.Event()

        def keep_asking(site: str) -> None:
            while not stop.wait(pause):
                with suppress(UnavailableError):
                    self.ask(site)
                    if site == clinician_at:
                        self.page_is_whole(site)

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

    def page_is_whole(self, site: str) -> bool:
        whole = page_is_whole(self._rig.nodes[site], next(self._twins) % len(TWINS))
        self.answers += 1
        return whole

    def in_service(self) -> bool:
        """With the newest build and data."""
        return all(map(self._rig.serves, SITES)) and self.queries_are_whole()

    def names_the_site_that_is_down(self, down: str) -> float:
        """Returns the seconds that the query took."""
        started = time.monotonic()
        missing = self._predict(next(site for site in SITES if site not in (down, KEEPER)), 0)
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
        self._settled = len(rig.builds)
        assert self.in_service(), "Service came back, and went again."
        logs = {
            name: self.note_audit(each, whole=victim in (each, None)) for name, each in rig.parties.items()
        }
        logged = Counter(
            (name, entry.action) for name, log in logs.items() for entry in log if entry.actor != CLINICIAN
        )
        assert not (lost := rig.acknowledged - logged), f"Audit entries were lost: {lost}"
        approvals = [(each.actor, each.detail) for each in logs["coordinator"] if each.action == "approve"]
        given = [(site, build) for site in SITES for build in rig.builds]
        assert sorted(approvals) == sorted(given), "An approval was lost or counted twice."
        joined = [entry.actor for entry in logs["coordinator"] if entry.action == "join"]
        assert len(joined) == len(set(joined)), "A site joined twice."
        self._searches_were_right(logs)
        self._referrals_came_once(logs)
        self._releases_are_frozen(logs)
        first, *others = map(self.local_answers, SITES)
        assert all(other == first for other in others), "The sites hold different models."
        for site, party in rig.nodes.items():
            own = self._query(site, "similar", subject=MARKED.iloc[0].to_dict(), k=len(SITES))["matches"]
            found = [self._resolve(match) for match in own if match["site"] == site][:1]
            assert found == [f"{site}/version{rig.versions[site]}"], f"{site} serves old data: {found}."
            # Records, model, release and index, and the model of each earlier build for its references.
            kept = len(list(party.home.path.glob("builds/*/*"))) - len(rig.builds) + 1
            assert kept == 4, f"{site} holds {kept} sets of arrays for its build."
        for name, party in rig.parties.items():
            errors = party.new_errors()
            assert not errors or (errors_expected and party is victim), f"{name} logged {errors}"

    def _resolve(self, match: dict[str, Any]) -> str:
        return str(self._rig.nodes[match["site"]].call("resolve", text=match["reference"], by=BY)["id"])

    def _searches_were_right(self, logs: Logs) -> None:
        """Each site's best match is its twin. A private search need not list every site."""
        stems = {
            site: {entry.detail.rpartition(" ")[2] for entry in logs[site] if entry.action == "answer"}
            for site in SITES
        }
        while self._searches:
            asker, twin, result = self._searches.pop()
            best = {match["site"]: match for match in reversed(result["matches"])}
            measured = set(SITES) - set(result["missing_sites"]) if result["exact"] else {asker}
            assert all(best.get(site, {}).get("similarity") == 1 for site in measured), (
                f"A twin was not found: {result}"
            )
            for site in measured - {asker}:
                stem = re.split("[:-]", best[site]["reference"])[1]
                assert stem in stems[site], f"{site} has no entry for its answer {stem}."
            for site, match in best.items():
                found, right = self._resolve(match), twin_id(site, twin)
                assert found == right, f"A query found {found} in place of {right}."
            self.answers += 1

    def _referrals_came_once(self, logs: Logs) -> None:
        rig, listed, logged = self._rig, Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
        messages = {}
        for site, party in rig.nodes.items():
            for each in party.call("referrals"):
                listed[site, each["message"], each["site"], each["state"], each["reply"]] += 1
                messages[each["referral"]] = each["message"]
        for site in SITES:
            for entry in logs[site]:
                if re.search("refer|reply", entry.action):
                    logged[site, messages.get(entry.detail.partition(",")[0], ""), entry.action] += 1
        right_list, right_log = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
        for each in rig.referrals:
            sender, message = each.sender, each.message
            right_log[sender, message, "refer"] += 1
            for site, verb, state in (
                (each.accepter, "accept", "accepted"),
                (each.decliner, "decline", "declined"),
            ):
                right_list.update(
                    [(sender, message, site, state, site), (site, message, sender, state, site)]
                )
                right_log[sender, message, "receive reply"] += 1
                right_log.update([(site, message, "receive referral"), (site, message, f"{verb} referral")])
        seen, right = listed + logged, right_list + right_log
        assert not right - seen, f"A referral or a reply was lost: {right - seen}"
        assert not seen - right, f"A referral or a reply came twice: {seen - right}"
        for each in rig.referrals[self._checked_referrals :]:
            sent = rig.entries(each.sender, each)[0]["referral"]
            shared = rig.nodes[each.sender].call("referral", referral=sent)["matches"]
            found = [(self._resolve(match), match["values"]) for match in shared]
            values = {"c0": TWINS["c0"][each.twin]}
            assert found == [(twin_id(each.accepter, each.twin), values)], f"A reply shared {found}."
        self._checked_referrals = len(rig.referrals)

    def _releases_are_frozen(self, logs: Logs) -> None:
        rig = self._rig
        for site, upload in releases.uploads(rig.hub).items():
            releases.check_charges(rig.nodes[site], logs[site], len(rig.builds))
            first = self._uploads.setdefault((rig.builds[-1], site), upload)
            assert upload == first, f"The upload of {site} changed within a build."
            releases.check_upload(rig.nodes[site], upload)
        stored = Counter(entry.actor for entry in logs["coordinator"] if entry.action == "upload")
        assert stored == dict.fromkeys(SITES, len(rig.builds)), f"Not one upload for each build: {stored}"
        changed = {key: means for key, means in self._means.items() if len(means) > 1}
        assert not changed, f"A region's groups changed within a build: {changed}"
        assert any(None not in means for means in self._means.values()), "No neighbour mean was shown."
