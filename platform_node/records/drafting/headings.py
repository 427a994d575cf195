"""What a column's name suggests: that it names a person, holds codes, or counts something."""

import re
from dataclasses import dataclass
from functools import cached_property

from platform_node.records.drafting.draft import LeftOutError
from platform_node.records.spelling import text_key

_PERSON = (
    r"(?:sur|first|last|given|family|fore|full|nick|user|maiden|vor|nach|pat|patient)name"
    r"|^name$"
    r"|(?:first|middle|last|given|family|full|patient|pat|pt|subject|mother|father|kin|contact) (?:s )?name"
    r"|name (?:first|middle|last|of patient)|nom|pr[eé]nom|nombre|apellidos?|initials"
    r"|uuid|mrn|ssn|bsn|passport|nhs (?:no|nr|num|number)|^nhs$|zip(?:code)?|post(?:al)? ?code|plz"
    r"|latitude|longitude|dob|birth ?(?:date|day)|(?:date|year|month|day|place|time) of birth"
    r"|(?:record|account|case|patient|insurance|chart|hospital) (?:no|nr|num|number)"
)
# These name a person in "doctor" and "phone", but not in "doctor visits" and "has a phone".
_CONTACT = (
    r"(?:tele)?phone|tel|mobile|fax|e ?mail|(?:ip)?address|street|city|town"
    r"|doctor|physician|surgeon|nurse|clinician|consultant|provider"
)
_PLACE = r"(?:study |trial )?(?:hospital|hosp|centre|center|clinic|facility|institution|care site|site)"
_QUANTITY = (
    r"age|n|num|number of|no of|counts?|visits|times|years?|months?|weeks?|days?|hours?|hrs|minutes|score"
    r"|dose|rate|duration|distance|use|ratio|level"
)
_CODES = (
    r"sex|gender|race|ethnic\w*|marital\w*|religion|country|language|region|type|id|code|icd|cause|reason"
    r"|ward|occupation|diagnosis"
)
_COUNTS = (
    r"n|num|number|no of|counts?|children|kids|births|babies|pregnancies|parity|gravidity|siblings|visits"
    r"|admissions|episodes|falls|times|days|drinks|medications|comorbidities"
)
_NEVER_ZERO = (
    r"(?:tot|total)?chol(?:esterol)?|[hl]dl|height|weight|bmi|waist|\w*bps?|systolic|diastolic"
    r"|blood ?pressure|pulse|heart rate|glucose|h(?:ae|e)moglobin|hb|hba|sodium|potassium|creatinine|albumin"
    r"|temp(?:erature)?"
)
_BOOKKEEPING = re.compile(r"redcap_.*|.*_timestamp|complete\?|rownames|unnamed: \d+|__index_level_\d+__")
_QUALTRICS = re.compile(
    r"status|progress|finished|duration \(in seconds\)|distributionchannel|userlanguage|responseset"
    r"|location.*|external(?:data)?reference|recipient.*"
)


@dataclass(frozen=True)
class Name:
    """A column's heading, and the description that its file gives it."""

    heading: str
    title: str = ""

    @cached_property
    def words(self) -> str:
        """`nBabies_2` is "n babies"."""
        parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", self.heading)
        return re.sub(r"[\W_\d]+", " ", text_key(parted)).strip()

    def has(self, pattern: str) -> bool:
        """Whether the heading holds one of these words."""
        return bool(re.search(rf"\b(?:{pattern})\b", self.words))

    def says(self, pattern: str) -> bool:
        """Whether the heading does, or a short description."""
        return self.has(pattern) or (len(self.title.split()) <= 8 and Name(self.title).has(pattern))

    @property
    def is_quantity(self) -> bool:
        return self.says(_QUANTITY)

    @property
    def holds_codes(self) -> bool:
        return self.says(_CODES) and not self.is_quantity

    @property
    def is_count(self) -> bool:
        return self.says(_COUNTS)

    @property
    def is_never_zero(self) -> bool:
        return self.says(_NEVER_ZERO) and not self.says("change|gain|loss|diff\\w*|delta|z|urine|dose|drugs?")


def refuse_bookkeeping(heading: str, *, qualtrics: bool, redcap: bool) -> None:
    key = text_key(heading)
    own = (qualtrics and _QUALTRICS.fullmatch(key)) or (redcap and key.endswith("_complete"))
    if own or _BOOKKEEPING.fullmatch(key):
        raise LeftOutError("the export's own bookkeeping")


def refuse_personal(name: Name, kind: str, *, marked: bool = False, codes: bool = False) -> None:
    """`kind` is the type that its values suggest, if any. Yes and no name nobody, whatever the heading."""
    if marked:
        raise LeftOutError("the file marks it as identifying a person")
    # A heading that is a whole question may mention a doctor or a phone without naming anyone.
    if kind == "boolean" or len(name.words.split()) > 4:
        return
    contact = name.has(_CONTACT) and kind != "ordinal" and not name.is_quantity
    if name.has(_PERSON) or contact or (name.has("id|name") and kind not in ("ordinal", "category")):
        raise LeftOutError("it may identify a person")
    # A site that is given in words may be a tumour's.
    if re.fullmatch(rf"{_PLACE}(?: (?:id|code|name|no|num))?", name.words) and (
        codes or name.words != "site"
    ):
        raise LeftOutError("it names the place of care, which differs at every site")
