"""The accuracy of the default classifier, and the fraction of new rows that the outlier detector flags."""

import argparse

import numpy as np
from sklearn import datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastem

CONTAMINATION, N_NEW_ROWS = 0.01, 20_000
# Training rows, columns, and the degrees of freedom of Student's t.
DETECTOR_PROBLEMS = {
    "Gaussian, 2,000 x 5": (2000, 5, 1e9),
    "Student-t with 2 degrees of freedom, 2,000 x 5": (2000, 5, 2),
    "Gaussian, 500 x 30": (500, 30, 1e9),
}


def print_accuracies(n_shuffles: int) -> None:
    classifiers = (
        fastem.MixtureClassifier(random_state=0),
        LinearDiscriminantAnalysis(),
        make_pipeline(StandardScaler(), QuadraticDiscriminantAnalysis(reg_param=0.1)),
    )
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=n_shuffles, random_state=100)
    for name in ("iris", "wine", "breast_cancer", "digits"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        scores = [cross_val_score(model, X, y, cv=folds, error_score="raise").mean() for model in classifiers]
        print(f"| {name.replace('_', ' ')} | {' | '.join(f'{score:.1%}' for score in scores)} |")


def print_flagged_fractions(n_problems: int) -> None:
    for name, (n_rows, n_features, degrees_of_freedom) in DETECTOR_PROBLEMS.items():
        rates, naive_rates = [], []
        for seed in range(n_problems):
            rng, size = np.random.default_rng(seed), n_rows + N_NEW_ROWS
            rows = rng.standard_t(degrees_of_freedom, (size, n_features)) + 6 * rng.integers(2, size=(size, 1))
            detector = fastem.MixtureOutlierDetector(fastem.GaussianMixture(2), CONTAMINATION, random_state=seed)
            scores = detector.fit(rows[:n_rows]).score_samples(rows)
            rates.append(np.mean(scores[n_rows:] < detector.offset_))
            naive_rates.append(np.mean(scores[n_rows:] < np.quantile(scores[:n_rows], CONTAMINATION)))
        print(f"| {name} | {np.mean(rates):.2%} ({min(rates):.2%} to {max(rates):.2%}) | {np.mean(naive_rates):.2%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shuffles", type=int, default=5)
    parser.add_argument("--problems", type=int, default=20)
    arguments = parser.parse_args()
    print_accuracies(arguments.shuffles)
    print_flagged_fractions(arguments.problems)


if __name__ == "__main__":
    main()
