"""Referrals: the one way, at default settings, in which a single patient's data leaves a site.

Invariants:
- A referral or a reply is stored, under the name of the person who sent it, before it leaves, and goes only
  to the sites that they chose.
- A referral is acknowledged before anything is searched, so its receipt says nothing about any record.
- Nothing goes back but what the receiving steward chose. It names patients by reference, never by id.

`actions` is what people do, `messages` what travels, and `courier` keeps trying until it has arrived.
"""
