"""All that a Kinhash web application needs but its own pages: logins, guards, the frame and the server.

A page is a function of a `Visit`. It runs only once the login, the role and a form's token are checked:

    pages = Pages("/notes", roles=("clinician",))

    @pages.get("/{title}")
    async def note(visit: Visit[Notes], title: str) -> Response:
        return visit.render("note", text=visit.backend.read(title))  # note.html extends base.html

    @pages.post("")
    async def add(visit: Visit[Notes]) -> Response:
        visit.backend.add(visit.field("text"), visit.by)  # a KinhashError becomes the problem page
        return visit.done("/notes", "The note is added.")  # a double click adds it once

An `Application` gathers the pages, and adds those for logins, passwords, accounts and the audit log.
A `Host` serves it, and builds it at the first visit, so that a start does not wait for the templates:

    access = Access(Accounts(store, roles={"clinician": "Asks", "steward": "Approves"}), "node")

    def build(address: Address) -> ASGIApp:
        menu = [MenuItem("/notes", "Notes", "M4 4h16v16H4z", roles=("clinician",))]
        return Application(notes, access, address, audit_log, "my_package", [pages], menu, WORDING).asgi()

    host = Host(build, access, WebOptions(), name="web application", option="--web", default="127.0.0.1:7445")
    print(await host.link("root", enrol_first=True))

`store` is an `AccountStore`, and `audit_log` an `AuditReader`. Both are called only on the event loop.
`coordinator.console` is a whole example.
"""
