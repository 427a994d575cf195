"""Headings that name a person, or an export's own bookkeeping. Neither belongs in a study."""

import re

from platform_node.records.drafting.draft import LeftOutError
from platform_node.records.spelling import text_key

_PERSONAL = re.compile(
    r"\b(?:(?:sur|first|last|given|family|fore|full|nick|user|maiden|vor|nach|pat|patient)?name"
    r"|nom|pr[eé]nom|nombre|apellidos?|initials|id|uuid|mrn|ssn|nhs|bsn|passport"
    r"|(?:tele)?phone|tel|mobile|fax|e ?mail|(?:ip)?address"
    r"|street|city|town|zip(?:code)?|post(?:al)? ?code|plz|latitude|longitude"
    r"|dob|birth ?(?:date|day)|of birth"
    r"|(?:record|account|case|patient|insurance|chart) (?:no|nr|num|number)"
    r"|doctor|physician|surgeon|nurse|clinician|consultant|provider)\b"
)
_BOOKKEEPING = re.compile(
    r"redcap_.*|.*_(?:complete|timestamp)|complete\?|rownames|unnamed: \d+|__index_level_\d+__"
)
_QUALTRICS = re.compile(
    r"status|progress|finished|duration \(in seconds\)|distributionchannel|userlanguage|responseset"
    r"|location.*|external(?:data)?reference"
)


def refuse_personal(heading: str, marked: bool = False, qualtrics: bool = False) -> None:
    key = text_key(heading)
    if _BOOKKEEPING.fullmatch(key) or (qualtrics and _QUALTRICS.fullmatch(key)):
        raise LeftOutError("the export's own bookkeeping")
    words = re.sub(r"[\W_\d]+", " ", text_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)))
    # A heading that is a whole question may mention a doctor or a phone without naming anyone.
    if marked or (_PERSONAL.search(words) and len(words.split()) <= 4):
        raise LeftOutError("it may identify a person")
