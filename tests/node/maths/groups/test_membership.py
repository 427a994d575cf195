from sklearn.metrics import roc_auc_score

from benchmarks.membership import play
from tests.node.maths.groups.kit import TRIAL, trial


def test_groups_and_tallies_tell_little_of_who_is_in_the_study_unless_the_noise_is_off():
    cells, aucs = trial(2400), []
    for study in (TRIAL, TRIAL.changed(privacy={"epsilon": "none"})):
        scores, coins, _ = play(
            study, cells, (cells[:, 1] * 1000).astype(int) % 4, False, 1200, 0, model=False
        )
        aucs.append(roc_auc_score(coins, scores.sum(axis=1)))
    assert aucs[0] < 0.65 and aucs[1] > 0.8
