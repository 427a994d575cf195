"""A referral's way from a clinician's page to a steward's inbox, and back."""

from tests.node.pages.kit import MARKUP, find, follow, patients
from tests.server.web.kit import soup, words


def referral_form(visitor, patient="north-0001"):
    return follow(visitor, find(visitor, patient), "Ask a hospital")


def test_both_sides_see_exactly_what_is_sent_and_a_double_click_sends_it_once(built, cy):
    form, before = referral_form(cy), len(built.site("north").referrals())
    shown = [value.text for value in soup(form).select("#sent dd")]
    assert "Tick at least one" in words(refused := cy.press(form, "Send", message=MARKUP))
    assert soup(refused).textarea.text.strip() == MARKUP
    sent, again = (cy.press(form, "Send", to="south", message=MARKUP) for _ in range(2))
    assert sent.url == again.url and len(built.site("north").referrals()) == before + 1
    received = built.site("south").referral(sent.url.path.rpartition("/")[2])
    assert list(received.patient.values()) == [float(shown[0]), 171.25, "Often", "male", False]
    assert shown[1:] == ["171.25 cm", "Often", "male", "no"]
    assert built.visitor("north", "ann").get(sent.url).status_code == 400  # it is not hers

    sue = built.visitor("south", "sue")
    assert "for an answer" in words(sue.get("/")) and MARKUP in words(sue.get("/referrals"), "#inbox")
    page = sue.get(sent.url.path)
    closest = [box["value"] for box in soup(page).select("[name=share]")]
    assert closest == list(received.matches["id"][:4]) and "171.25 cm" in words(page, ".grid")
    assert "Tick one" in words(sue.press(page, "Accept", answer="accept", column="age"))
    assert "have changed" in words(sue.press(page, "Accept", answer="accept", share="north-0001"))
    preview = sue.press(
        page, "Accept", answer="accept", share=closest[0], column=["age", "dead"], reply=MARKUP
    )
    assert "Waiting" in words(cy.get(sent.url))
    assert len(soup(follow(sue, preview, "Back")).select("[checked]")) == 3
    assert all("is accepted" in words(sue.press(preview, "Send the reply")) for _ in range(2))

    reply, age = cy.get(sent.url), patients("south").set_index("id").loc[closest[0], "age"]
    assert [row.th.text for row in soup(reply).select(".grid tbody tr")] == ["Similarity", "Age", "Dead"]
    assert f"{age:g}" in words(reply, ".grid") and f"{MARKUP} sue, at south" in words(reply)
    assert closest[0] not in reply.text and not soup(reply).select("main script")
    reference = soup(reply).select_one("details code").text
    assert closest[0] in words(sue.submit("/referrals/resolve", reference=reference))
    assert "needs the steward role" in words(cy.submit("/referrals/resolve", reference=reference))
    assert ("sue", "accept referral") in [tuple(entry[2:4]) for entry in built.audit("south")]


def test_declining_shares_nothing_whatever_was_ticked(built, cy):
    sent, sue = cy.press(referral_form(cy), "Send", to="south", message="Any?"), built.visitor("south", "sue")
    page = sue.get(sent.url.path)
    ticked = {"share": soup(page).select_one("[name=share]")["value"], "column": "age"}
    preview = sue.press(page, "Accept", answer="decline", reply="Not now.", **ticked)
    assert "Nothing about any patient" in words(preview)
    assert "is declined" in words(sue.press(preview, "Send the reply"))
    assert "Declined" in words(reply := cy.get(sent.url)) and not soup(reply).select(".grid")
    assert "have been deleted here" in words(sue.get(sent.url.path))


def test_values_that_changed_since_they_were_shown_are_not_sent(built, cy):
    form, north, table = referral_form(cy, "north-0002"), built.site("north"), patients("north")
    before = len(north.referrals())
    north.refresh(table.assign(age=table["age"].where(table["id"] != "north-0002", 77.75)))
    refused = cy.press(form, "Send", to="south", message="Any?")
    north.refresh(table)
    assert "Nothing was sent" in words(refused) and "77.75" in words(refused, "#sent")
    assert len(north.referrals()) == before
