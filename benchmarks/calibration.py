"""Compare actual with minimum Cavg under matched calibration conditions.

The default Pipeline scores the pooled development and test segments of each corpus,
and the scores are calibrated by 5-fold cross-validation.
"""

import numpy as np
from harness import format_percentages, make_parser, print_header, print_row
from paper_data import concatenate_splits, load_arabic_splits, load_six_language_splits
from pipelines import make_sngm_pipeline
from sklearn.model_selection import StratifiedGroupKFold

from sklearn_phonotactic import ScoreCalibrator, metrics

MAX_RELATIVE_EXCESS = 0.05
LOADERS = {"Six languages": load_six_language_splits, "Arabic": load_arabic_splits}


def compute_out_of_fold_llr(scores, split, lengths=None):
    """Calibrate each fold with a `ScoreCalibrator` fitted on the other folds."""

    def get_lengths(rows):
        return None if lengths is None else lengths[rows]

    llr, y = np.empty_like(scores, float), split.languages
    cv = StratifiedGroupKFold(shuffle=True, random_state=0)
    for train, test in cv.split(scores, y, split.groups):
        calibrator = ScoreCalibrator().fit(scores[train], y[train], get_lengths(train))
        llr[test] = calibrator.predict_llr(scores[test], get_lengths(test))
    return llr


def main(data_directory):
    """Print a row for each corpus and duration."""
    cost_names = "Cavg, no lengths", "Cavg", "Minimum"
    print_header("Data", "Utterances", *cost_names, "Excess", "Within 5%")
    for name, load_splits in LOADERS.items():
        train, dev, test = load_splits(data_directory)
        split = concatenate_splits([dev, test])
        pipeline = make_sngm_pipeline().fit(train.phones, train.languages)
        scores, lengths = pipeline.decision_function(split.phones), split.lengths
        llr_without_lengths = compute_out_of_fold_llr(scores, split)
        llr = compute_out_of_fold_llr(scores, split, lengths)
        for condition, rows in (split.condition_masks | {"all": slice(None)}).items():
            y = split.languages[rows]
            cost, min_cost = metrics.cavg(y, llr[rows]), metrics.min_cavg(y, llr[rows])
            costs = metrics.cavg(y, llr_without_lengths[rows]), cost, min_cost
            excess = cost / min_cost - 1
            print_row(
                f"{name}, {condition}",
                len(y),
                *format_percentages(costs, digits=2),
                f"{excess:.1%}",
                "yes" if excess <= MAX_RELATIVE_EXCESS else "no",
            )


if __name__ == "__main__":
    main(make_parser(__doc__).parse_args().data_directory)
