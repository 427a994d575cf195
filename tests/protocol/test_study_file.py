import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kinhash_protocol import limits
from kinhash_protocol.errors import StudyError
from kinhash_protocol.manifest import study_from_json, study_to_json
from kinhash_protocol.study import Study
from tests.kit import make_study

HEAD = 'name = "s"\nid = "id"\n'
AGE = '[columns.age]\ntype = "number"\nrange = [0, 100]\n'


def parse(text):
    return Study.from_toml(text.encode(), "study.toml")


def test_defaults_are_the_safe_ones():
    study = parse(HEAD + AGE)
    assert (study.epsilon, study.privacy.min_group, study.privacy.queries_per_day) == (8, 10, 100)
    assert (study.hashing.scheme, study.columns["age"].out_of_range) == ("tuned", "error")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD, "either .columns.NAME. tables or one .items."),
        ('name = "s"\n' + AGE, "id: this key is required"),
        ('name = "a b"\nid = "id"\n' + AGE, "name: 'a b' cannot be a name"),
        (HEAD + '[columns.age]\ntype = "number"', "columns.age: a number needs range"),
        (HEAD + '[columns.age]\ntype = "integer"', "columns.age.type: .*'number', 'ordinal'"),
        (HEAD + AGE.replace("0, 100", "100, 0"), "columns.age: .*lowest below highest"),
        (HEAD + AGE.replace("0, 100", "0, inf"), "columns.age.range"),
        (HEAD + AGE + "wieght = 0", "columns.age: unknown key 'wieght'; did you mean 'weight'"),
        (HEAD + AGE + "weight = 0", "at least one column needs a weight"),
        (HEAD + AGE + "[privacy]\nepsilom = 1", "privacy: unknown key 'epsilom'; did you mean 'epsilon'"),
        (HEAD + AGE + "[privacy]\nepsilon = 0", "privacy.epsilon: must be a number from"),
        (HEAD + AGE + "[privacy]\nepsilon = true", "privacy.epsilon: must be a number from"),
        (HEAD + AGE + "[privacy]\nmin_group = 0", "privacy.min_group"),
        (HEAD + AGE + "[hashing]\nnormalise = false", 'is for scheme = "paper"'),
        (HEAD + '[columns.a]\ntype = "category"\nlevels = ["x", " X"]', "columns.a: .*'x' is given twice"),
        (HEAD + '[columns.a]\ntype = "category"\nlevels = [1, "1.0"]', "columns.a: .*given twice"),
        (HEAD + '[columns.a]\ntype = "category"\nlevels = [1, 9]\nmissing = ["9"]', "given twice"),
        ('name = "s"\nid = " "\n' + AGE, "id: must not be empty"),
        (HEAD + '[columns.a]\ntype = "ordinal"\nlevels = [1]', "columns.a: .*two or more"),
        (HEAD + AGE + 'applies_if = { sex = "f" }', "columns.age.applies_if: 'sex' must be another"),
        (HEAD + AGE + AGE.replace(".age", ".ID"), "'id' is given twice"),
        (HEAD + 'purpose = "a\\u001b[2Kb"\n' + AGE, "purpose: must not hold control characters"),
        (HEAD + "[columns.age\n", "not valid TOML: .*line 3"),
        (HEAD + "a = " + "[" * 5_000, "nest|not valid TOML"),
        ("#" * (limits.STUDY_FILE_BYTES + 1), "larger than the limit"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_bad_file_names_the_place_and_the_cause(text, message):
    with pytest.raises(StudyError, match=f"(?s)study.toml.*({message})"):
        parse(text)


def test_a_study_survives_the_manifest_with_its_order_and_types():
    levels = {"type": "ordinal", "levels": [2.5, 1, "1x"]}
    study = make_study(
        ["b", "a"], columns={"z": levels, "é": {"type": "boolean"}}, privacy={"epsilon": "none"}
    )
    again = study_from_json(study_to_json(study))
    assert again == study
    assert list(again.columns) == ["z", "é"]
    assert [type(level) for level in again.columns["z"].levels] == [float, int, str]


_anything = st.recursive(
    st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(["number", "category"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["age", "sex"]), inner),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.dictionaries(
        st.sampled_from(["type", "range", "levels", "missing", "weight", "applies_if"]), _anything
    )
)
def test_any_column_is_refused_cleanly_or_survives_the_manifest(changes):
    columns = {"age": {"type": "number", "range": [0, 1]} | changes, "sex": {"type": "boolean"}}
    try:
        study = make_study(columns=columns)
    except StudyError as error:
        assert "age" in str(error)
    else:
        assert study_from_json(study_to_json(study)) == study
