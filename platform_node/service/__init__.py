"""Everything that a person or a program can ask of a node. The command line, Python and pages add no rule.

A call is a method marked `@call(role)`. It takes the actor first, and returns a dataclass or a list of them.
Its types and its docstring are also the HTTP interface and its OpenAPI description.

`jobs` has the calls that need a running node's workshop, and `remote` those that differ for a token's holder.
"""

from platform_node.service.finding import FindingCalls
from platform_node.service.queries import QueryCalls
from platform_node.service.referrals import ReferralCalls
from platform_node.service.refreshing import RefreshCalls
from platform_node.service.spending import SpendingCalls
from platform_node.service.stewarding import StewardingCalls
from platform_node.service.users import UserCalls


class Service(
    StewardingCalls, SpendingCalls, RefreshCalls, FindingCalls, QueryCalls, ReferralCalls, UserCalls
):
    """The node's calls. Make them on the event loop that runs the node."""
