"""Train a language classifier on the bundled telephone prompts, and evaluate it."""

from sklearn.linear_model import LogisticRegression
from sklearn.metrics import classification_report
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import LengthNormalizer, NgramCountVectorizer, SnGMTransformer
from sklearn_phonotactic.datasets import load_prompts

phones, languages = load_prompts(min_seconds=2, return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    phones, languages, stratify=languages, random_state=0
)

pipeline = make_pipeline(
    NgramCountVectorizer(), SnGMTransformer(), LengthNormalizer(), LogisticRegression()
)
pipeline.fit(X_train, y_train)

print(f"Trained on {len(X_train)} utterances, such as: {X_train[0][:50]} ...\n")
print(classification_report(y_test, pipeline.predict(X_test)))
print("Each language has one voice here, so new voices would score lower.")
