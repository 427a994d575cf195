"""Invites, manifests, key agreement, sealing and the audit chain, against a coordinator that alters them."""

import hashlib
import textwrap
import zlib
from base64 import urlsafe_b64encode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kinhash_protocol import audit_chain, signing
from kinhash_protocol.errors import KinhashError, RefusedError
from kinhash_protocol.invite import PREFIX, read_invite, write_invite
from kinhash_protocol.manifest import Manifest, is_fingerprint, show_fingerprint
from kinhash_protocol.packing import RANGE, RUN, WORD, unpack
from kinhash_protocol.signing import Identity, Purpose
from kinhash_protocol.v1 import study_pb2
from kinhash_protocol.v1.identity_pb2 import Invite
from platform_node.studies.keys import EVERYONE, BuildKeys, agree, make_offer
from tests.kit import make_study

quick = settings(derandomize=True, max_examples=100, deadline=None)
INVITE = Invite(address="hub.example.org:7443", trusted_ca=b"PEM" * 50, site="north", secret=bytes(range(32)))
NODES = {site: Identity(site, hashlib.shake_128(site.encode()).digest(128)) for site in "abc"}
MANIFEST = Manifest.draw_up(make_study("abc"), [node.member for node in NODES.values()], 1)


def secret(site):
    return site.encode() * 32


def offers_to(site, manifest=MANIFEST):
    return {
        other: make_offer(NODES[other], manifest, secret(other), site) for other in NODES if other != site
    }


KEYS = {site: agree(node, MANIFEST, secret(site), offers_to(site)) for site, node in NODES.items()}


def flipped(content, place):
    changed = bytearray(content)
    changed[place // 8 % len(changed)] ^= 1 << place % 8
    return bytes(changed)


def test_an_invite_survives_an_email():
    assert read_invite('"' + "\r\n  ".join(textwrap.wrap(write_invite(INVITE), 30)) + '"\n') == INVITE


@quick
@given(st.integers(0, len(write_invite(INVITE)) - 2), st.integers(1, 30))
def test_an_invite_that_lost_a_piece_is_refused(start, length):
    text = write_invite(INVITE)
    with pytest.raises(RefusedError):
        read_invite(text[:start] + text[start + length :])


@quick
@given(st.binary(max_size=60) | st.just(bytes(10**7)))
def test_junk_inside_an_invite_is_refused(junk):
    with pytest.raises(RefusedError):
        read_invite(PREFIX + urlsafe_b64encode(zlib.compress(junk, 1)).decode())


@quick
@given(st.integers(0, 10**6))
def test_an_altered_manifest_is_refused_or_has_another_fingerprint(place):
    content = flipped(MANIFEST.content, place)
    with pytest.raises(RefusedError, match="does not match its fingerprint"):
        Manifest.read(content, MANIFEST.fingerprint)
    try:
        other = Manifest.read(content, hashlib.sha256(content).digest())
    except KinhashError:
        return
    assert not is_fingerprint(show_fingerprint(MANIFEST.fingerprint), other.fingerprint)


def test_a_member_cannot_be_slipped_in():
    message = study_pb2.Manifest.FromString(MANIFEST.content)
    message.members.append(Identity("spy", bytes(128)).member)
    content = message.SerializeToString()
    with pytest.raises(RefusedError, match="not those of the study's sites"):
        Manifest.read(content, hashlib.sha256(content).digest())


def test_a_fingerprint_may_be_typed_loosely_but_not_in_part():
    shown = show_fingerprint(MANIFEST.fingerprint)
    assert is_fingerprint(shown.upper().replace("-", " "), MANIFEST.fingerprint)
    assert not is_fingerprint(shown[:-1], MANIFEST.fingerprint)
    assert not is_fingerprint("", MANIFEST.fingerprint)


def test_members_agree_on_the_study_key_and_each_pair_on_its_own():
    assert len({keys.hashing_key for keys in KEYS.values()}) == 1
    assert KEYS["a"].mask_keys["b"] == KEYS["b"].mask_keys["a"]
    assert len({key for keys in KEYS.values() for key in keys.mask_keys.values()}) == 3
    assert BuildKeys.from_bytes("a", MANIFEST, KEYS["a"].to_bytes()).mask_keys == KEYS["a"].mask_keys


def test_one_members_fresh_secret_changes_the_study_key():
    assert agree(NODES["a"], MANIFEST, bytes(32), offers_to("a")).hashing_key != KEYS["a"].hashing_key


def test_an_offer_from_anyone_or_anywhere_else_is_refused():
    other_build = Manifest.draw_up(MANIFEST.study, MANIFEST.members.values(), 2)
    impostor = make_offer(Identity("b", bytes(128)), MANIFEST, secret("b"), "a")
    for offer in (impostor, offers_to("c")["b"], offers_to("a", other_build)["b"], offers_to("a")["c"], b""):
        with pytest.raises(RefusedError):
            agree(NODES["a"], MANIFEST, secret("a"), offers_to("a") | {"b": offer})


def test_a_sealed_message_opens_only_where_it_was_meant_to():
    sealed = KEYS["a"].seal(Purpose.QUERY, "b", b"topic", b"content")
    assert KEYS["b"].open(Purpose.QUERY, "a", b"topic", sealed) == b"content"
    for site, purpose, sender, topic in [
        ("c", Purpose.QUERY, "a", b"topic"),
        ("a", Purpose.QUERY, "b", b"topic"),  # reflected
        ("b", Purpose.FINDINGS, "a", b"topic"),
        ("b", Purpose.QUERY, "a", b"other"),
        ("b", Purpose.QUERY, EVERYONE, b"topic"),
        ("b", Purpose.QUERY, "stranger", b"topic"),
    ]:
        with pytest.raises(RefusedError):
            KEYS[site].open(purpose, sender, topic, sealed)


@quick
@given(st.integers(0, 10**4), st.integers(0, 34))
def test_an_altered_or_shortened_seal_is_refused(place, length):
    sealed = KEYS["a"].seal(Purpose.SUM, "b", b"", b"content")
    for changed in (flipped(sealed, place), sealed[:length]):
        with pytest.raises(RefusedError):
            KEYS["b"].open(Purpose.SUM, "a", b"", changed)


@quick
@given(
    *[st.tuples(st.sampled_from(Purpose), st.lists(st.sampled_from([b"", b"a", b"aa", b"\0\0\0\1a"])))] * 2
)
def test_no_two_contexts_have_the_same_bytes(one, other):
    assert (signing.context(one[0], *one[1]) == signing.context(other[0], *other[1])) == (one == other)


@quick
@given(st.sampled_from([WORD, RUN, RANGE]), st.binary(max_size=60))
def test_a_packed_array_is_whole_and_within_its_limit_or_refused(kind, content):
    if len(content) % kind.itemsize or len(content) > 3 * kind.itemsize:
        with pytest.raises(RefusedError):
            unpack(kind, content, most=3)
    else:
        assert unpack(kind, content, most=3).tobytes() == content


def test_the_audit_chain_shows_a_change_a_gap_and_a_lost_end():
    log = [audit_chain.START]
    for number in range(4):
        log.append(audit_chain.follow(log[-1], "someone", "ask", "fitness", str(number)))
    log = log[1:]
    assert audit_chain.verify(log, noted=log[2].digest) == log[-1]
    for altered in ([log[0], log[1]._replace(actor="other"), *log[2:]], [log[0], *log[2:]], log[1:], log[:2]):
        with pytest.raises(RefusedError):
            audit_chain.verify(altered, noted=log[2].digest)
