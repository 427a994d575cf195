"""Group means across refreshes and amendments: never stale, and never grouped twice."""

import numpy as np
import pandas as pd
import pytest

import kinhash
from platform_node.maths import frozen_groups, regrouping
from platform_node.maths.cells import SparseCells, dense
from platform_node.maths.features import Features
from tests.kit import COLUMNS, make_people, make_study
from tests.maths.searching import MIXED, items_study, mixed_cells, ratings, study_of

ASKER = make_people("north", 1).assign(weight=np.nan)


def weights(site):
    """The sum and the count of all weights: the federation is small enough for one query to cover it."""
    row = site.predict({"age": 50}, "weight", method="neighbours").iloc[0]
    return np.nan_to_num(row["neighbour_mean"]) * row["neighbours"], row["neighbours"]


def test_an_amendment_does_not_give_away_a_patient_who_was_added(network):
    people = make_people("south", 60, gaps=0)
    network.build(make_study(["north", "south"]), {"north": ASKER, "south": people.head(45)})
    before = weights(network.site("north"))
    assert before == pytest.approx((people["weight"][:45].sum(), 45))

    def amend(columns, count):
        study = make_study(["north", "south"], columns={name: COLUMNS[name] for name in columns})
        network.build(study, {"north": ASKER, "south": people.head(count)}, "amend_study")
        return weights(network.site("north"))

    assert amend(["weight", "age", "sport"], 46) == pytest.approx(before)
    assert amend(["age", "weight"], 60) == pytest.approx((people["weight"].sum(), 60))  # enough for a group


def test_a_value_that_a_refresh_changed_leaves_the_neighbours_mean():
    people = make_people("south", 40, gaps=0)
    with kinhash.simulate(make_study(), {"north": ASKER, "south": people}) as sites:
        sites["south"].refresh(
            pd.concat([people[:30], people[30:].assign(weight=lambda t: t["weight"] + 30)])
        )
        assert weights(sites["north"])[1] == 30
        sites["south"].refresh(people.assign(weight=people["weight"] + 0.01))
        assert weights(sites["north"]) == (0, 0)


@pytest.mark.parametrize("sparse", [False, True])
def test_each_value_keeps_its_first_group_and_only_the_rest_are_grouped(sparse):
    features = Features(items_study(6) if sparse else study_of(MIXED))
    old = ratings(300, 6) if sparse else mixed_cells(300)
    layout = SparseCells.from_dense if sparse else np.asarray
    first = frozen_groups.freeze(features, layout(old), np.arange(300), 10)
    rows = np.r_[np.random.default_rng(0).permutation(300)[:250], np.full(100, -1)]
    new = np.vstack([old[rows[:250]], ratings(100, 6, 1) if sparse else mixed_cells(100, 1)])
    new[:40, 2] = (new[:40, 2] + 1) % 4
    same = (new == old[rows]) & (rows >= 0)[:, None]
    same = same[:, features.column_of]

    kept = regrouping.carried_over(
        regrouping.Earlier(features, layout(old), first, rows), features, layout(new)
    )
    np.testing.assert_array_equal(dense(kept), np.where(same, dense(first)[rows], np.nan))
    whole = dense(regrouping.completed(kept, features, layout(new), np.arange(350)))
    np.testing.assert_array_equal(whole[same], dense(kept)[same])
    added, values = (np.where(same, np.nan, table) for table in (whole, features.encode_dense(new)))
    np.testing.assert_allclose(np.nansum(added, axis=0), np.nansum(values, axis=0))
    assert not np.allclose(np.nan_to_num(added), np.nan_to_num(values))
