"""Trains XGBoost on the Wisconsin breast cancer data, and prints its log loss. The parameters come as variables."""

import os
import sys

import xgboost
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, train_test_split

NAMES = "trees max_depth eta subsample colsample_bytree min_child_weight reg_lambda reg_alpha grow_policy".split()
FEATURES, LABELS = load_breast_cancer(return_X_y=True)


def score(params, holdout=False, split=0):
    """By three folds of the training rows, or with `holdout` on the rows that tuning never sees."""
    rows, unseen = train_test_split(range(len(LABELS)), test_size=0.4, stratify=LABELS, random_state=split)
    if holdout:
        return _loss(params, rows, unseen)
    folds = StratifiedKFold(3).split(rows, LABELS[rows])
    return sum(_loss(params, [rows[at] for at in fit], [rows[at] for at in test]) for fit, test in folds) / 3


def _loss(params, fit, test):
    options = {name: params[name] for name in NAMES[1:]} | {"objective": "binary:logistic", "nthread": 1, "max_bin": 32}
    model = xgboost.train(options, xgboost.DMatrix(FEATURES[fit], LABELS[fit], nthread=1), int(params["trees"]))
    return log_loss(LABELS[test], model.inplace_predict(FEATURES[test]))


if __name__ == "__main__":
    print(f"METRIC log_loss={score(os.environ, holdout='--holdout' in sys.argv)}")
