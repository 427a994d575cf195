"""An invite as one word of text, fit for an email or an environment variable."""

import base64
import zlib

from kinhash_protocol import limits
from kinhash_protocol.addresses import split_address
from kinhash_protocol.decoding import decode
from kinhash_protocol.errors import KinhashError, RefusedError
from kinhash_protocol.study import check_name
from kinhash_protocol.v1.identity_pb2 import Invite

PREFIX = "kinhash1."


def write_invite(invite: Invite) -> str:
    # zlib's checksum catches an invite that lost a line on its way.
    return PREFIX + base64.urlsafe_b64encode(zlib.compress(invite.SerializeToString())).decode().rstrip("=")


def read_invite(text: str) -> Invite:
    """Line breaks, spaces and quotation marks from copying do no harm."""
    word = "".join(text[: 4 * limits.INVITE_BYTES].split()).strip("\"'")
    if not word.startswith(PREFIX):
        raise RefusedError(
            f"That is neither an invite nor a file that holds one. An invite starts with {PREFIX}"
        )
    try:
        inflater = zlib.decompressobj()
        content = inflater.decompress(
            base64.urlsafe_b64decode(word[len(PREFIX) :] + "=="), limits.INVITE_BYTES
        )
        if inflater.eof:
            invite = decode(Invite, content)
            check_name(invite.site)
            split_address(invite.address)
            return invite
    except (ValueError, zlib.error, KinhashError):
        pass
    raise RefusedError("The invite is cut short or damaged. Copy the whole of it again.")
