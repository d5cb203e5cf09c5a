"""The routers that anyone could write with scikit-learn, fitted on the rows that a sweep may use.

Each returns its test accuracy at each budget. It picks its setting on the fitting rows, and spends a budget between
two settings by mixing them at random.
"""

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict


def threshold(log, budgets):
    """Below some confidence, ask one expert: whichever pair is most accurate within the budget."""
    routes = [np.full(len(log.right), model) for model in range(log.models)]
    reads = [False] * log.models
    for expert in range(1, log.models):
        for limit in np.unique(np.quantile(log.confidence[log.fit], np.linspace(0, 1, 101))):
            routes.append(np.where(log.confidence < limit, expert, 0))
            reads.append(True)
    costs, fitted, tested = np.array([log.figures(*setting) for setting in zip(routes, reads, strict=True)]).T
    order = np.lexsort((-fitted, costs))
    better = order[fitted[order] > np.maximum.accumulate(np.append(-1, fitted[order]))[:-1]]
    return np.interp(budgets, costs[better], tested[better])


def boosted(log, budgets):
    """Gradient boosting estimates how right each model will be, and the best for its price is asked."""
    booster = HistGradientBoostingRegressor(
        max_depth=4, learning_rate=0.05, max_iter=200, early_stopping=True, random_state=0
    )
    estimates = [booster.fit(log.numbers[log.fit], right[log.fit]).predict(log.numbers) for right in log.right.T]
    return _best_for_its_price(log, np.transpose(estimates), budgets)


def ridge(log, budgets):
    """The same, with ridge regression on the words."""
    vectorizer = TfidfVectorizer(sublinear_tf=True, min_df=2, ngram_range=(1, 2))
    words = sparse.hstack([vectorizer.fit(text[log.fit]).transform(text) for text in log.texts], format="csr")
    x, y = words[log.fit], log.right[log.fit]
    models = [Ridge(penalty, solver="sparse_cg", tol=1e-2) for penalty in (1, 3, 10, 30)]
    folds = KFold(3, shuffle=True, random_state=0)
    best = min(models, key=lambda model: ((cross_val_predict(model, x, y, cv=folds) - y) ** 2).mean())
    return _best_for_its_price(log, best.fit(x, y).predict(words), budgets)


def _best_for_its_price(log, estimates, budgets):
    prices = log.price[log.fit].mean(0) * (np.arange(log.models) >= log.reads_predictor)
    weights = np.append(np.geomspace(1e3, 1e-3, 200) / prices.max(), 0)
    settings = [log.figures((estimates - weight * prices).argmax(1), log.reads_predictor) for weight in weights]
    costs, _, tested = np.array(sorted(settings)).T
    return np.interp(budgets, costs, tested)
