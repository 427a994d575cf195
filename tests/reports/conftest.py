from unittest import mock

import pytest

from platform_node.maths.accounting import Ledger
from tests.kit import Network, make_people, make_study
from tests.reports.kit import run


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    """Study `fitness` at two sites, approved from a file at north. Tests may add to its logs."""
    with Network(tmp_path_factory.mktemp("served")) as network:
        study = make_study(["north", "south"])
        network.enrol(*study.sites)
        fingerprint = network.offer(study)
        make_people("north").to_csv(network.folder / "north.csv", index=False)
        choices = ["--fingerprint", fingerprint, "--data", network.folder / "north.csv", "--by", "A. Steward"]
        run("node", "approve", "fitness", *choices, "--home", network.home("north").path)
        with mock.patch.object(Ledger, "charge", autospec=True, side_effect=Ledger.charge) as charge:
            network.approve("south", study, fingerprint)
            network.wait(study, fingerprint)
        network.spent = sum(call.args[1] for call in charge.call_args_list) / len(study.sites)
        yield network
