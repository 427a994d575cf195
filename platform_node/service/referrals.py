"""The calls that send, show and answer referrals."""

from dataclasses import dataclass

from kinhash_protocol.errors import RefusedError
from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.calls import call
from platform_node.node import Node
from platform_node.queries.patients import Patients, Subject
from platform_node.queries.referrals import actions
from platform_node.queries.referrals.actions import Disclosure, Referral, ReferralDetails
from platform_node.queries.request import Request


@dataclass
class ReferralCalls:
    """A clinician sends referrals and follows their own. Only a steward sees those that come in."""

    node: Node

    @call(Role.CLINICIAN)
    async def disclosure(self, actor: Actor, study: str, subject: Subject) -> Disclosure:
        """What a referral of this patient would send, and to which sites it could go. It sends nothing."""

        async def look(request: Request) -> Disclosure:
            shown = actions.disclosure(request, Patients.one(request.serving, subject))
            if isinstance(subject, str):
                request.log("look up", "1 of this site's records")
            return shown

        return await self.node.desk.run(study, actor.name, look)

    @call(Role.CLINICIAN)
    async def refer(
        self, actor: Actor, study: str, subject: Subject, to: list[str], message: str
    ) -> list[Referral]:
        """Send the patient's matched columns, the message and the caller's name to these sites."""
        courier = self.node.courier
        return await self.node.desk.run(
            study,
            actor.name,
            lambda request: actions.refer(
                request, courier, Patients.one(request.serving, subject), to, message
            ),
        )

    @call(Role.CLINICIAN)
    async def referrals(self, actor: Actor, study: str | None = None) -> list[Referral]:
        """The referrals that the caller may see, newest first, with an entry for each site asked."""
        where = {} if actor.may(Role.STEWARD) else {"direction": "sent", "person": actor.name}
        if study is not None:
            where["study"] = study
        return actions.listing(self.node.context.store, self.node.courier, **where)

    @call(Role.CLINICIAN)
    async def referral(self, actor: Actor, referral: str, k: int = 10) -> ReferralDetails:
        """One referral, with this site's k closest patients or, if it went out, what was shared."""
        rows = actions.find(self.node.context.store, referral)
        if not actor.may(Role.STEWARD) and (rows[0].direction, rows[0].person) != ("sent", actor.name):
            raise RefusedError("Only a steward, or the person who sent it, can see a referral.")
        return await actions.details(self.node.desk, self.node.courier, rows, k, actor.name)

    @call(Role.STEWARD)
    async def accept(
        self,
        actor: Actor,
        referral: str,
        reply: str = "",
        share: list[str] | None = None,
        columns: list[str] | None = None,
    ) -> Referral:
        """Send back the reply and, for each id in `share`, a reference, a similarity and these columns."""
        row, courier = actions.find(self.node.context.store, referral)[0], self.node.courier
        return await self.node.desk.run(
            row.study,
            actor.name,
            lambda request: actions.accept(request, courier, row, reply, share or [], columns or []),
        )

    @call(Role.STEWARD)
    async def decline(self, actor: Actor, referral: str, reply: str = "") -> Referral:
        """Send back only the reply."""
        store = self.node.context.store
        return await actions.decline(
            store, self.node.courier, actions.find(store, referral)[0], reply, actor.name
        )
