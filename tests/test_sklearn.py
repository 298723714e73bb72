from sklearn.utils.estimator_checks import parametrize_with_checks

from terseboost import (
    AdaBoostMHClassifier,
    SparseBoostClassifier,
    SparseBoostRegressor,
    TerseClassifier,
    TerseRegressor,
)


@parametrize_with_checks(
    [
        AdaBoostMHClassifier(n_estimators=30),
        AdaBoostMHClassifier(learner="stump", n_estimators=30),
        AdaBoostMHClassifier(learner="tree", n_estimators=10),
        SparseBoostClassifier(),
        SparseBoostClassifier(alpha=0.01, penalty="l1"),
        SparseBoostRegressor(),
        SparseBoostRegressor(loss="huber", alpha=0.01),
        TerseClassifier(),
        TerseClassifier(max_terms=10, effort="quick"),
        TerseRegressor(),
        TerseRegressor(max_terms=20, loss="huber", effort="quick"),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)
