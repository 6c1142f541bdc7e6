"""Calibrate a system, report its detection costs, and plot its DET curves."""

from matplotlib import pyplot
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import (
    LengthNormalizer,
    NgramCountVectorizer,
    ScoreCalibrator,
    SnGMTransformer,
    metrics,
    plot,
)
from sklearn_phonotactic.datasets import load_prompts

prompts = load_prompts()
X_train, X_test, y_train, y_test, train_seconds, test_seconds = train_test_split(
    prompts.data, prompts.target, prompts.seconds, random_state=0
)
system = make_pipeline(
    NgramCountVectorizer(), SnGMTransformer(), LengthNormalizer(), LogisticRegression()
)

out_of_fold_scores = cross_val_predict(
    system, X_train, y_train, method="decision_function"
)
calibrator = ScoreCalibrator().fit(out_of_fold_scores, y_train, lengths=train_seconds)
scores = system.fit(X_train, y_train).decision_function(X_test)
llr = calibrator.predict_llr(scores, lengths=test_seconds)

print(metrics.detection_report(y_test, llr))
interval = metrics.bootstrap_interval(metrics.cavg, y_test, llr)
print(f"95% interval: {interval.low:.4f} to {interval.high:.4f}")
print(f"Minimum Cavg: {metrics.min_cavg(y_test, llr):.4f}")

plot.LanguageDetDisplay.from_predictions(y_test, llr)
pyplot.show()
