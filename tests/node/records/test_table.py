import numpy as np
import pyarrow as pa
import pytest

from platform_node.records.table import distinct, to_floats


@pytest.mark.parametrize("values", [[1.0, 2.0, 3.0], [1.0, None, 3.0]])
def test_numbers_are_a_copy_so_that_casting_never_changes_the_callers_table(values):
    array = pa.array(values)
    for source, expected in ((array, values), (array[1:], values[1:]), (pa.chunked_array([array]), values)):
        np.testing.assert_array_equal(numbers := to_floats(source), np.array(expected, float))
        numbers[:] = 9
    assert array.to_pylist() == values


@pytest.mark.parametrize("kind", [pa.int16(), pa.float64()])
@pytest.mark.parametrize("values", [[1, None, 0, 1], [255, None, 3, 3], [-9, 999, None, -9]])
def test_distinct_values_give_the_column_back(kind, values):
    found, places = distinct(pa.chunked_array([values[:1], values[1:]], kind))
    assert (len(found), found.take(places).to_pylist()) == (3, values)
