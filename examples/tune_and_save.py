"""Choose the penalty alpha by cross-validation, save the best model, and load it again.

For the Arabic benchmark, take the data from ``fetch_arabic_dialects(return_X_y=True)``.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import LengthNormalizer, NgramCountVectorizer, SnGMTransformer
from sklearn_phonotactic.datasets import load_prompts

phones, languages = load_prompts(min_seconds=2, return_X_y=True)
pipeline = make_pipeline(
    NgramCountVectorizer(), SnGMTransformer(), LengthNormalizer(), LogisticRegression()
)
alphas = [1, 3, "auto", 10, 30]
search = GridSearchCV(pipeline, {"sngmtransformer__alpha": alphas}, cv=3, n_jobs=-1)
search.fit(phones, languages)
for alpha, accuracy in zip(alphas, search.cv_results_["mean_test_score"], strict=True):
    print(f"alpha={alpha}: {accuracy:.1%}")

with TemporaryDirectory() as directory:
    path = Path(directory, "model.joblib")
    joblib.dump(search.best_estimator_, path)
    print("Predictions of the loaded model:", joblib.load(path).predict(phones[::200]))
