"""What the console's tests need beside `tests.server.web.kit`."""


def study_file(sites, name="fitness", extra="", column="age"):
    return (
        f'name = "{name}"\nid = "id"\nsites = {list(sites)}\n{extra}\n'
        f'[columns."{column}"]\ntype = "number"\nrange = [18, 100]\n'
    ).encode()


def link(network, by="tester", **options):
    return network.operator.call("console_link", by=by, **options)
